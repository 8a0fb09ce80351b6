"""Other libraries' detectors on the pipeline's current runs: the same texts and the same models.

Needs pytorch-ood and cleanlab. Then: python -m benchmarks.peers
"""

from cleanlab.outlier import OutOfDistribution
from pytorch_ood import detector

from benchmarks.data import compare
from srlood.ood.folder import SCORING
from srlood.ood.scoring import Scoring


def scorers_of(finished, run):
    training, labels = finished.features["train"], finished.labels["train"]
    ours = Scoring.load(run.model / SCORING)

    def on_features(peer):
        peer.fit_features(training.feature, labels)
        return lambda texts: peer.predict_features(texts.feature)

    def probabilities(texts):
        return texts.logits.double().softmax(1).numpy()

    # cleanlab's scores are higher for known texts.
    by_features, by_probabilities = OutOfDistribution(), OutOfDistribution()
    by_features.fit(features=training.feature.numpy(), verbose=False)
    by_probabilities.fit(pred_probs=probabilities(training), labels=labels.numpy(), verbose=False)
    scorers = {
        "softmax confidence": lambda texts: ours.score(texts, "msp"),
        "untuned nearest neighbour": lambda texts: ours.score(texts, "knn"),
        "pytorch-ood EnergyBased": lambda texts: detector.EnergyBased.score(texts.logits),
        "pytorch-ood Mahalanobis": on_features(detector.Mahalanobis(None)),
        "pytorch-ood RMD": on_features(detector.RMD(None)),
        "pytorch-ood KNN, k=50 (its default)": on_features(detector.KNN(None)),
        "pytorch-ood KNN, k=1": on_features(detector.KNN(None, k=1)),
        "cleanlab, features": lambda texts: -by_features.score(features=texts.feature.numpy()),
        "cleanlab, probabilities": lambda t: -by_probabilities.score(pred_probs=probabilities(t)),
    }
    return scorers | {"srlood fused": lambda texts: ours.score(texts, "fused")}


if __name__ == "__main__":
    compare(scorers_of)
