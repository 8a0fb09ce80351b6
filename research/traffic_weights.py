"""Trains the network that weighs a traffic graph's evidence, on simulated tables and logs.

python -m research.traffic_weights

It reads no test text but those of powerplay11, which is there for choosing settings.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch

from research.data.corpora import decoded_lines, load_corpus
from research.data.download import fetch
from srlood.ood.model.class_names import class_names
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import Features
from srlood.ood.model.instant import instant_classifier
from srlood.ood.model.settings import ModelSettings
from srlood.ood.scoring.held_out import ScoringData, fit_scorer
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.metrics import auroc
from srlood.ood.scoring.scorers import Examples
from srlood.ood.scoring.traffic import Judged
from srlood.ood.scoring.traffic.diffusion import WEIGHTS
from srlood.ood.scoring.traffic.fitting import fit_graph_of
from srlood.splits import class_numbers, classes_of

TABLES = {"banking50": 24, "clinc150": 24, "snips": 5, "trec": 4, "powerplay11": 8}
LOGS = 5  # for each table. The first is large, with a quarter of unknown texts
SMALL_CORPUS = 3000
TEST_TEXTS = 150  # of each kind, from each trial
UNITS, NETWORKS, DECAY = 12, 3, 2e-4

Rng = np.random.Generator


class Simulated(NamedTuple):
    """Rows of a corpus."""

    table: pd.DataFrame
    logs: list[tuple[pd.DataFrame, pd.DataFrame]]  # each with its test texts


class Trial(NamedTuple):
    corpus: str
    is_standard: bool
    evidence: np.ndarray  # whose first column is the scorer's score
    is_unknown: np.ndarray


def _corpus(name: str) -> pd.DataFrame:
    if name == "powerplay11":
        texts = pd.concat([load_corpus(name), load_corpus(f"{name}_oos")])
    elif name == "snips":
        files = {"text": "seq.in", "label": "label"}
        texts = pd.DataFrame(
            {c: decoded_lines(fetch(f"snips/train/{f}")) for c, f in files.items()}
        )
    else:
        texts = load_corpus(name).query("split != 'test'").drop_duplicates("text")
    if texts["label"].nunique() < 10:
        texts = texts.sample(SMALL_CORPUS, random_state=0)
    return texts.reset_index(drop=True)


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _from_live_traffic(texts: pd.DataFrame, rng: Rng) -> Simulated:
    table, traffic = (texts[texts["split"] == split] for split in ("train", "test"))
    classes = rng.permutation(table["label"].unique())
    classes = classes[: round(len(classes) * rng.uniform(0.7, 1))]
    logs = []
    for _ in range(LOGS):
        log = traffic.sample(frac=0.5, random_state=rng)
        is_kept = log["label"].isin(classes) | (rng.random(len(log)) < rng.random())
        logs.append((log[is_kept], traffic.drop(log.index)))
    return Simulated(table[table["label"].isin(classes)], logs)


def _from_classes(texts: pd.DataFrame, features: Features, rng: Rng) -> Simulated:
    """Some classes are known. In a third of the tables, their texts have a style of their own."""
    texts, classes = texts.sample(frac=1, random_state=rng), rng.permutation(classes_of(texts))
    many = len(classes) > 20
    known = classes[: round(_log_uniform(rng, max(3, len(classes) // 6), 0.78 * len(classes)))]
    others = classes[len(known) :][:60]
    test = texts.groupby("label").head(max(15, 1200 // len(classes)))
    spare = texts.drop(test.index)
    style = np.zeros(len(spare))
    if (kind := rng.integers(6)) < 2:
        middle = features.middle[spare.index]
        direction = rng.normal(size=middle.shape[1]) @ np.cov(middle.T)
        style = middle @ direction if kind else np.log(spare["text"].str.len().to_numpy())
        style = style / style.std() + 0.5 * rng.normal(size=len(style))
    shots = _log_uniform(rng, 5, 60) if many else _log_uniform(rng, 10, 100)
    sizes = np.maximum(3, shots * rng.lognormal(0, 0.6 * (rng.random() < 0.3), len(known)))
    ordered = spare.iloc[style.argsort(stable=True)]
    limits = ordered["label"].map(dict(zip(known, sizes, strict=True)))
    table = ordered[ordered.groupby("label").cumcount() < limits]
    spare = spare.drop(table.index)

    def drawn(chosen: np.ndarray, count: float, skew: float) -> pd.DataFrame:
        rows = spare[spare["label"].isin(chosen)].sample(frac=1, random_state=rng)
        rarity = dict(zip(chosen, (1.0 + rng.permutation(len(chosen))) ** skew, strict=True))
        turns = rows.groupby("label").cumcount() + rng.random(len(rows))
        return rows.iloc[(turns * rows["label"].map(rarity).astype(float)).argsort()[: int(count)]]

    logs = []
    for number in range(LOGS):
        each = _log_uniform(rng, 4, 110 if many else 300) if number else rng.uniform(35, 90)
        share = rng.choice([0, 0.05, 0.1, 0.25, 0.25, 0.4]) if number else 0.25
        skew, unknown = rng.choice([0, 0, 0.5, 1]), rng.permutation(others)
        count = len(unknown) if rng.random() < 0.2 else int(len(known) * rng.uniform(0.25, 0.6))
        # The unknown classes of the test are those of the log, those and more, or others.
        overlap = rng.choice(["same", "same", "more", "none"]) if number and share else "same"
        count = max(1, min(count, len(unknown) if overlap == "same" else 2 * len(unknown) // 3))
        tested = {"same": unknown[:count], "more": unknown[: count + 1 + count // 2]}.get(
            overlap, unknown[count:] if count < len(unknown) else unknown
        )
        log = drawn(known, min(4500, each * len(known)), skew)
        log = pd.concat([log, drawn(unknown[:count], len(log) * share / (1 - share), skew)])
        logs.append((log, test[test["label"].isin([*known, *tested])]))
    return Simulated(table, logs)


def _trials(
    name: str, classifier: Classifier, features: Features, simulated: Simulated
) -> Iterator[Trial]:
    table, logs = simulated
    classes = classes_of(table)
    names = class_names(classes)
    training = Examples(features.take(table.index), class_numbers(table["label"], classes))
    named = Examples(classifier.features_of(names), class_numbers(names["label"], classes))
    data = ScoringData.of(training, named)
    kernel, held_out = cast(tuple[Kernel, Any], fit_scorer(Kernel, data, Kernel))
    used = np.unique(np.concatenate([part.index for pair in logs for part in pair]))
    probabilities, scores = kernel.judge(features.take(used))
    judged = Judged(features.untuned[used], probabilities.argmax(1), scores)
    for number, (log, test) in enumerate(logs):
        logged = judged.take(used.searchsorted(log.index))
        if fitted := fit_graph_of(kernel, data, held_out, logged, log["text"].to_numpy(object)):
            test = test.assign(is_unknown=~test["label"].isin(classes))
            test = test.sample(frac=1, random_state=0).groupby("is_unknown").head(TEST_TEXTS)
            evidence = fitted.graph.evidence(judged.take(used.searchsorted(test.index)))
            is_standard = number == 0 and name != "powerplay11"
            yield Trial(name, is_standard, evidence, test["is_unknown"].to_numpy())


def simulate() -> Iterator[Trial]:
    rng = np.random.default_rng(0)
    for name, count in TABLES.items():
        texts = _corpus(name)
        classifier = replace(instant_classifier(texts, ModelSettings()), tidier=None)
        features = classifier.features_of(texts)
        for _ in range(count):
            live = name == "powerplay11"
            made = _from_live_traffic(texts, rng) if live else _from_classes(texts, features, rng)
            yield from _trials(name, classifier, features, made)


def train(trials: list[Trial]) -> dict[str, np.ndarray]:
    """A log mustn't hurt, so the trials that a first fit harms count fourfold in the second."""
    is_harmed = np.array(gains(trials, _fit(trials, np.ones(len(trials))))) < 0
    return _fit(trials, 1 + 3 * is_harmed)


def _fit(trials: list[Trial], emphasis: np.ndarray) -> dict[str, np.ndarray]:
    """The mean of some networks. Each trial has its own intercept, since only ranking matters."""
    raw = np.concatenate([trial.evidence for trial in trials])
    mean, deviation = raw.mean(0), raw.std(0)
    evidence, scores = (torch.tensor(x).float() for x in ((raw - mean) / deviation, raw[:, 0]))
    targets = torch.tensor(np.concatenate([trial.is_unknown for trial in trials])).float()
    owners = torch.arange(len(trials)).repeat_interleave(
        torch.tensor([len(trial.is_unknown) for trial in trials])
    )
    weights = torch.tensor(
        np.concatenate(list(map(_importance, trials))) * emphasis[owners]
    ).float()

    def network(seed: int) -> list[np.ndarray]:
        torch.manual_seed(seed)
        hidden, output = torch.nn.Linear(len(mean), UNITS), torch.nn.Linear(UNITS, 1, bias=False)
        slope, intercepts = torch.ones(1, requires_grad=True), torch.zeros(len(trials))
        shrunk = [*hidden.parameters(), output.weight]
        everything = [*shrunk, slope, intercepts.requires_grad_()]
        optimiser = torch.optim.LBFGS(everything, max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            logits = slope * scores + output(hidden(evidence).tanh())[:, 0]
            logits = logits + 25 * intercepts[owners]  # so that their gradients match the others'
            errors = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, targets, weights / weights.sum(), reduction="sum"
            )
            (total := errors + DECAY * sum(p.square().sum() for p in shrunk)).backward()
            return total

        optimiser.step(loss)
        return [p.detach().numpy() for p in (*shrunk, slope)]

    hidden, biases, outputs, slopes = zip(*map(network, range(NETWORKS)), strict=True)
    scaled = np.concatenate(hidden).T / deviation[:, None]
    return {
        "hidden_weights": scaled,
        "hidden_biases": np.concatenate(biases) - mean @ scaled,
        "output_weights": np.concatenate(outputs, 1)[0] / np.sum(slopes),
    }


def _importance(trial: Trial) -> np.ndarray:
    """Known and unknown texts weigh alike, and a trial with few errors weighs more."""
    errors = max(3, 100 - _auroc(trial, trial.evidence[:, 0]))
    sizes = np.bincount(trial.is_unknown)[trial.is_unknown.astype(int)]
    return (1 + 2 * trial.is_standard) / np.sqrt(errors) / sizes


def _auroc(trial: Trial, scores: np.ndarray) -> float:
    return auroc(scores[~trial.is_unknown], scores[trial.is_unknown])


def gains(trials: list[Trial], weights: dict[str, np.ndarray]) -> list[float]:
    """In points of AUROC, with the log trusted in full."""
    found = []
    for trial in trials:
        scores = trial.evidence[:, 0]
        hidden = np.tanh(trial.evidence @ weights["hidden_weights"] + weights["hidden_biases"])
        found.append(
            _auroc(trial, scores + hidden @ weights["output_weights"]) - _auroc(trial, scores)
        )
    return found


def main() -> None:
    trials = list(simulate())
    weights = train(trials)
    rounded = {name: values.astype(float).round(5).tolist() for name, values in weights.items()}
    Path(str(WEIGHTS)).write_text(json.dumps(rounded) + "\n")
    print("corpus: mean gain in AUROC, as trained and if trained without that corpus")
    for name in TABLES:
        own, others = ([t for t in trials if (t.corpus == name) is side] for side in (True, False))
        print(name, *(f"{np.mean(gains(own, w)):+.1f}" for w in (weights, train(others))))


if __name__ == "__main__":
    main()
