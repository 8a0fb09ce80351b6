"""One short script per DVC stage. Run them as modules: `python -m stages.train`."""

from srlood.startup import collect_garbage_less_often

collect_garbage_less_often()
