"""Clustering points into as many groups as they suggest."""

from tempfile import TemporaryDirectory

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import pairwise_distances, silhouette_score

TREE_POINTS = 3000  # Ward's method takes their square in time and memory
MOST_GROUPS = 200
LEAST_MEAN_SIZE = 12  # below it, the silhouette rises again, on clumps of paraphrases
FEW_GROUPS = 10  # that many may be smaller
COUNTS_TRIED = 25


def cluster(points: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each point's group. Ward's tree of a sample is cut where the silhouette is best, or into
    `count`, and its groups then start k-means on all the points."""
    sample = points[np.random.default_rng(0).permutation(len(points))[:TREE_POINTS]]
    most = min(MOST_GROUPS, max(len(sample) // LEAST_MEAN_SIZE, FEW_GROUPS), len(sample) // 3)
    if (min(count, len(sample)) if count else most) < 2:
        return np.zeros(len(points), int)
    counts = (
        [min(count, len(sample))]
        if count
        else np.unique(np.geomspace(2, most, COUNTS_TRIED).round())
    )
    with TemporaryDirectory() as cache:  # so that the tree is built once
        cuts = [
            AgglomerativeClustering(int(n), memory=cache, compute_full_tree=True).fit_predict(
                sample
            )
            for n in counts
        ]
    best = cuts[0]
    if len(cuts) > 1:
        distances = pairwise_distances(sample)
        best = max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"))
    centres = np.stack([sample[best == group].mean(0) for group in np.unique(best)])
    return KMeans(len(centres), init=centres, n_init=1, max_iter=20).fit_predict(points)
