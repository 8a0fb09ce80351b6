"""One run's classifier. A killed run goes on from its last whole epoch."""

from pathlib import Path

from srlood.ood.folder import CLASSIFIER
from srlood.ood.model.train import train_classifier
from srlood.atomic import atomic_folder
from stages.params import Params, Run, run_stage
from stages.running import checkpoint_for


def main(params: Params, run: Run) -> None:
    settings = params.train_settings(run)
    checkpoint = checkpoint_for(Path("dvc.yaml"), run.name, settings, dataset=run.dataset)
    classifier = train_classifier(
        run.annotated("train"), run.annotated("validation"), settings, checkpoint
    )
    with atomic_folder(run.model / CLASSIFIER) as draft:
        classifier.save(draft)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)
