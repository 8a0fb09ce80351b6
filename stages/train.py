"""One run's classifier. A killed run goes on from its last whole epoch."""

import hashlib
import os
from pathlib import Path

import yaml

from srlood.ood.folder import CLASSIFIER
from srlood.ood.train import train_classifier
from srlood.storage import atomic_folder
from stages.params import Params, Run, run_stage

# Not among the outputs, which DVC deletes before a stage runs, nor in a queued run's scratch copy.
CHECKPOINTS = Path(os.environ.get("DVC_ROOT", ""), ".checkpoints")


def checkpoint_for(run: Run, settings: str) -> Path:
    """Named after all that the stage depends on, so that a changed run never resumes."""
    digest = hashlib.sha256(settings.encode())
    for dependency in yaml.safe_load(Path("dvc.yaml").read_bytes())["stages"]["train"]["deps"]:
        digest.update(Path(dependency.replace("${item.dataset}", run.dataset)).read_bytes())
    return CHECKPOINTS / f"{run.name}-{digest.hexdigest()[:16]}.pt"


def main(params: Params, run: Run) -> None:
    settings = params.train_settings(run)
    checkpoint = checkpoint_for(run, settings.model_dump_json())
    classifier = train_classifier(
        run.annotated("train"), run.annotated("validation"), settings, checkpoint
    )
    with atomic_folder(run.model / CLASSIFIER) as draft:
        classifier.save(draft)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)
