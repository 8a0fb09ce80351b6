"""What a detector should learn next: its rejected texts, grouped into candidate classes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import cosine_distances

from srlood.errors import InputError
from srlood.files.candidates import SCHEMA
from srlood.files.tables import in_chunks
from srlood.ood.detector import Detector
from srlood.ood.model.features import unit
from srlood.ood.scoring.neighbours import nearest
from srlood.text import Label, checked_column, duplicate_key, is_blank, quoted

MAX_REJECTED = 200_000  # distinct texts
SHOWN = 3  # verbs, phrases and examples of a group
PARSED = 50  # of a group's most typical texts, for its phrases
TREE_POINTS = 3000  # the tree takes their square in time and memory
MOST_GROUPS = 200
SMOOTHING_STEPS = 6
ONE_SIDED_WEIGHT = 0.1  # a link that only one of two texts makes often crosses classes
COUNTS_TRIED = 25
_EMPTY = re.compile(
    r"i|me|you|it|we|they|them|this|that|there|what|which|who|one|['’]\w+"
    r"|be|am|is|are|was|were|been|being|do|does|did|have|has|had"
)


class Candidate(NamedTuple):
    group: int
    size: int  # texts, with their repeats
    verbs: list[str]
    phrases: list[str]  # A1: what the verbs act on
    examples: list[str]
    nearest_class: Label


@dataclass(frozen=True, repr=False)
class Discovery:
    texts: int
    candidates: list[Candidate]  # the largest first
    table: pd.DataFrame  # a row for each distinct rejected text, with a blank label to fill in

    def to_dict(self) -> dict[str, Any]:
        candidates = [candidate._asdict() for candidate in self.candidates]
        rejected = sum(candidate.size for candidate in self.candidates)
        return {"texts": self.texts, "rejected": rejected, "candidates": candidates}

    def __repr__(self) -> str:
        def listed(texts: list[str]) -> str:
            return ", ".join(map(quoted, texts)) or "none"

        counts = self.to_dict()
        lines = [f"{counts['rejected']:,} of {self.texts:,} texts rejected"]
        for c in self.candidates:
            lines += ["", f"group {c.group}: {c.size:,} texts, nearest to {c.nearest_class!r}"]
            lines += [f"  verbs: {listed(c.verbs)}", f"  about: {listed(c.phrases)}"]
            lines += [f"  {quoted(example)}" for example in c.examples]
        return "\n".join(lines)


def discover(detector: Detector, texts: Iterable[str], groups: int | None = None) -> Discovery:
    """`groups` fixes their number. `texts` may be a stream: only the rejected ones are kept."""
    if groups is not None and (not isinstance(groups, int) or groups < 1):
        raise InputError(f"groups must be a whole number from 1 up, not {groups!r}")
    total, table = _rejected(detector, texts)
    if table.empty:
        return Discovery(total, [], SCHEMA.empty_table().to_pandas())

    points = np.empty((0, 0), np.float32)
    for rows in in_chunks(range(len(table))):
        features = detector.classifier.extract(detector.inputs_of(table["text"][rows].tolist()))
        # The tuned view knows what tells this domain's classes apart, and the untuned one the rest.
        part = unit(np.hstack([features.tuned, features.untuned]))
        points = points if len(points) else np.empty((len(table), part.shape[1]), np.float32)
        points[rows] = part
    table["group"], table["typical"] = cluster(points, groups), 0.0
    for rows in table.groupby("group").indices.values():
        table.loc[rows, "typical"] = points[rows] @ points[rows].mean(0)
    sizes = table.groupby("group")["count"].sum().sort_values(ascending=False, kind="stable")
    table["group"] = sizes.index.get_indexer(table["group"]) + 1
    table = table.sort_values(["group", "typical"], ascending=[True, False], ignore_index=True)

    typical = table.groupby("group").head(PARSED)
    roles = detector.roles_for_hints(typical["text"].tolist()).assign(
        group=typical["group"].to_numpy()
    )
    verbs, phrases = (_key_phrases(roles, role) for role in ("v", "a1"))
    candidates = [
        Candidate(
            int(group),
            int(rows["count"].sum()),
            verbs[group],
            phrases[group],
            rows["text"].head(SHOWN).tolist(),
            Counter(rows["label"].tolist()).most_common(1)[0][0],
        )
        for group, rows in table.groupby("group")
    ]
    return Discovery(total, candidates, table.assign(label=None)[SCHEMA.names])


def cluster(points: np.ndarray, count: int | None = None) -> np.ndarray:
    """Each point's group; the points have unit rows. The tree of a smoothed sample is cut where the
    silhouette is best, or into `count`, and its groups then start k-means on all the points."""
    sample = points[np.random.default_rng(0).permutation(len(points))[:TREE_POINTS]]
    most = min(count, len(sample)) if count else min(MOST_GROUPS, len(sample) // 3)
    if most < 2:
        return np.zeros(len(points), int)
    # Not Ward's method, which splits a large class to make its groups alike in size.
    tree = linkage(_smoothed(sample), "average", "cosine")
    counts = [most] if count else np.unique(np.geomspace(2, most, COUNTS_TRIED).round())
    cuts = [cut for n in counts if (cut := fcluster(tree, n, "maxclust")).max() > 1]
    if not cuts:  # the encoder can't tell the texts apart
        return np.zeros(len(points), int)
    best = cuts[0]
    if len(cuts) > 1:  # on the points as they are: smoothing makes every clump look tight
        distances = cosine_distances(sample)
        best = max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"))
    centres = np.stack([sample[best == group].mean(0) for group in np.unique(best)])
    return KMeans(len(centres), init=centres, n_init=1, max_iter=20).fit_predict(points)


def _smoothed(points: np.ndarray) -> np.ndarray:
    """Averaging over the neighbour graph draws a class's wordings together."""
    rows = nearest(points, points, 1 + max(3, round(len(points) ** 0.5 / 2))).rows
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    near = csr_array((np.ones(rows.size), rows.ravel(), starts), (len(points), len(points)))
    links = near * near.T + ONE_SIDED_WEIGHT * (near + near.T)
    smoothed = points
    for _ in range(SMOOTHING_STEPS):
        smoothed = links @ smoothed / links.sum(1)[:, None]
    return smoothed + 1e-3 * points  # or texts with the same neighbours could never be parted


def _rejected(detector: Detector, texts: Iterable[str]) -> tuple[int, pd.DataFrame]:
    """How many texts there were; and the distinct rejected ones, with label and count."""
    total = 0
    found: dict[str, list[Any]] = {}
    for verdicts in detector.predict_chunks(in_chunks(checked_column(texts, "texts"))):
        total += len(verdicts)
        rejected = verdicts[verdicts["is_ood"]]
        for text, label in zip(rejected["text"], rejected["label"].tolist(), strict=True):
            if not is_blank(text):
                found.setdefault(duplicate_key(text), [text, label, 0])[2] += 1
        if len(found) > MAX_REJECTED:
            raise InputError(f"over {MAX_REJECTED:,} distinct texts are rejected: take a sample")
    return total, pd.DataFrame(list(found.values()), columns=["text", "label", "count"])


def _key_phrases(roles: pd.DataFrame, role: str) -> dict[int, list[str]]:
    """For each group, those that are frequent in it and rare in the others."""
    counts: dict[int, Counter[str]] = {}
    for text, spans, group in zip(roles["text"], roles[role], roles["group"], strict=True):
        phrases = dict.fromkeys(text[start:end].lower() for start, end in spans)
        counts.setdefault(group, Counter()).update(p for p in phrases if not _EMPTY.fullmatch(p))
    overall = sum(counts.values(), Counter[str]())
    return {
        group: sorted(own, key=lambda p: (-(own[p] ** 2) / (overall[p] + 1), len(p)))[:SHOWN]
        for group, own in counts.items()
    }
