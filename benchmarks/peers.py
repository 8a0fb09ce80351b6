"""Other libraries' detectors on the pipeline's current runs: the same texts and the same models.

Needs pytorch-ood and cleanlab. Then: python -m benchmarks.peers
"""

import torch
from cleanlab.outlier import OutOfDistribution
from pytorch_ood import detector

from benchmarks.data import compare
from srlood.ood.scoring.decider import Decider
from srlood.ood.scoring.scorers import Examples, Msp, NearestNeighbour, softmax
from srlood.persistence import SCORING, read_part


def scorers_of(finished, run):
    if run.method == "instant":  # the peers need a trained classifier's logits
        return {}
    training, labels = finished.features["train"], finished.labels["train"]
    ours = Decider.from_part(read_part(run.model / SCORING)).scorer

    def on_features(peer):
        peer.fit_features(torch.tensor(training.feature), torch.tensor(labels))
        return lambda texts: peer.predict_features(torch.tensor(texts.feature))

    # cleanlab's scores are higher for known texts.
    by_features, by_probabilities = OutOfDistribution(), OutOfDistribution()
    by_features.fit(features=training.feature, verbose=False)
    by_probabilities.fit(pred_probs=softmax(training.logits), labels=labels, verbose=False)
    scorers = {
        "softmax confidence": Msp().score,
        "untuned nearest neighbour": NearestNeighbour.fit(Examples(training, labels)).score,
        "pytorch-ood EnergyBased": lambda texts: detector.EnergyBased.score(
            torch.tensor(texts.logits)
        ),
        "pytorch-ood Mahalanobis": on_features(detector.Mahalanobis(None)),
        "pytorch-ood RMD": on_features(detector.RMD(None)),
        "pytorch-ood KNN, k=50 (its default)": on_features(detector.KNN(None)),
        "pytorch-ood KNN, k=1": on_features(detector.KNN(None, k=1)),
        "cleanlab, features": lambda texts: -by_features.score(features=texts.feature),
        "cleanlab, probabilities": lambda t: -by_probabilities.score(pred_probs=softmax(t.logits)),
    }
    return scorers | {f"srlood {ours.name}": ours.score}


if __name__ == "__main__":
    compare(scorers_of)
