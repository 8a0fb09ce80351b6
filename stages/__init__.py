"""One short script per DVC stage. Run them as modules: `python -m stages.train`."""
