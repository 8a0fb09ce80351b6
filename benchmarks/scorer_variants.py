"""What `maha` is sensitive to, and what each part of `fused` adds, on the pipeline's current runs.

python -m benchmarks.scorer_variants
"""

from functools import partial
from unittest.mock import patch

import torch

from benchmarks.data import compare
from srlood.ood.folder import SCORING
from srlood.ood.reference import fit_gaussians
from srlood.ood.scoring import scorers
from srlood.ood.scoring.decider import Decider


def as_bf16(feature):
    return torch.from_numpy(feature).bfloat16().float().numpy()


def scorers_of(finished, run):
    def maha(split="validation", change=lambda feature: feature, **options):
        fitting = change(finished.features[split].feature)
        reference = fit_gaussians(fitting, finished.labels[split], **options)
        return lambda texts: scorers.maha(reference, texts._replace(feature=change(texts.feature)))

    def fused_without(part, texts):
        with patch.dict(scorers.FUSED_WEIGHTS, {part: 0}):
            return scoring.score(texts, "fused")

    scoring, width = Decider.load(run.model / SCORING), finished.features["test"].tuned.shape[1]
    return {
        "maha": maha(),
        "maha, features rounded to bf16": maha(change=as_bf16),
        "maha, cut-off 1e-4": maha(cutoff=1e-4),
        "maha, fitted on training texts": maha("train"),
        "maha, without role features": maha(change=lambda feature: feature[:, :width]),
        "fused": partial(scoring.score, scorer="fused"),
        **{f"fused, no {part}": partial(fused_without, part) for part in scorers.FUSED_WEIGHTS},
    }


if __name__ == "__main__":
    compare(scorers_of)
