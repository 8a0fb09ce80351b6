"""What `maha` is sensitive to, and what each part of `fused` adds, on the pipeline's current runs.

python -m benchmarks.scorer_variants
"""

from functools import partial
from unittest.mock import patch

from benchmarks.data import compare
from srlood.ood import scorers
from srlood.ood.folder import SCORING
from srlood.ood.scoring import Scoring


def scorers_of(finished, run):
    def maha(split="validation", rounded=False, **options):
        def seen(texts):
            return texts._replace(feature=texts.feature.bfloat16()) if rounded else texts

        fitting = seen(finished.features[split]).feature
        reference = scorers.fit_gaussians(fitting, finished.labels[split], **options)
        return lambda texts: scorers.maha(reference, seen(texts))

    def fused(texts, **constants):
        with patch.multiple(scorers, **constants):
            return scoring.score(texts, "fused")

    scoring = Scoring.load(run.model / SCORING)
    return {
        "maha": maha(),
        "maha, features rounded to bf16": maha(rounded=True),
        "maha, cut-off 1e-4": maha(cutoff=1e-4),
        "maha, fitted on training texts": maha("train"),
        "fused": partial(scoring.score, scorer="fused"),
        "fused, no untuned view": partial(fused, NEIGHBOUR_VIEWS=("tuned",)),
        "fused, no tuned view": partial(fused, NEIGHBOUR_VIEWS=("untuned",)),
        "fused, no middle layer": partial(fused, STYLE_WEIGHT=0),
        "fused, no softmax doubt": partial(fused, DOUBT_WEIGHT=0),
        "fused, no class spread": partial(fused, SPREAD_WEIGHT=0),
        "fused, 1 neighbour": partial(fused, NEIGHBOURS=1),
    }


if __name__ == "__main__":
    compare(scorers_of)
