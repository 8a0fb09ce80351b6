"""The instant model, fitted with and without each log, on texts that are encoded once."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from research.data.logs import Trial
from research.reports.results import measure_verdicts
from srlood.ood.fit_data import UNKNOWN_LABEL, NumberedLog, numbered_log
from srlood.ood.logs import MOST_CHARACTERS, sample_log
from srlood.ood.model.class_names import class_names
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import Features
from srlood.ood.model.instant import instant_classifier
from srlood.ood.model.settings import ModelSettings
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.held_out import ScoringData
from srlood.ood.scoring.scorers import Examples
from srlood.ood.scoring.traffic import Traffic
from srlood.splits import class_numbers


class EncodedPool:
    """Texts' features, for the classifier of one table at a time."""

    def __init__(self, texts: pd.DataFrame, classifier: Classifier) -> None:
        self.texts, self.classifier = texts, classifier
        self._features = classifier.features_of(texts)

    def switch_to(self, classifier: Classifier) -> None:
        """Each table has its own spelling, so the few texts that it respells are encoded again."""
        tidied = np.array(classifier.tidied(self.texts["text"].tolist()), object)
        stale, rows = tidied != self._features.tidied, np.arange(len(tidied))
        rows[stale] = len(rows) + np.arange(stale.sum())
        fresh = classifier.features_of(self.texts[stale])
        self._features = Features.joined(self._features, fresh).take(rows)
        self.classifier = classifier

    def features(self, rows: pd.DataFrame) -> Features:
        return self._features.take(self.texts.index.get_indexer(rows.index))

    def traffic(self, log: pd.DataFrame) -> Traffic:
        """The log as `Detector.fit` samples it and counts its repeats."""
        labels = log["label"].where(log["is_known"], UNKNOWN_LABEL).where(log["is_labelled"])
        sample = sample_log((log["text"], labels), "traffic")
        numbered = cast(NumberedLog, numbered_log(sample, self.classifier.classes, None, None))
        as_sampled = log["text"].where(log["is_labelled"], log["text"].str[:MOST_CHARACTERS])
        distinct = log.assign(text=as_sampled).drop_duplicates("text")
        rows = pd.Index(distinct["text"]).get_indexer(numbered.rows["text"])
        return numbered.with_features(self.features(distinct.iloc[rows]))

    def verdicts(self, trial: Trial, settings: ScoringSettings) -> pd.DataFrame:
        """For the test texts, after learning the table and the log, which may be empty."""
        classes, (table, log, test) = self.classifier.classes, trial
        training = Examples(self.features(table), class_numbers(table["label"], classes))
        names = class_names(classes)
        named = Examples(self.classifier.features_of(names), class_numbers(names["label"], classes))
        data = ScoringData.of(training, named, self.traffic(log) if len(log) else None)
        decider = Decider.fit(data, settings)[0]
        judgement = decider.judge(self.features(test))
        columns = {
            "label": np.take(classes, judgement.probabilities.argmax(1)),
            "score": judgement.scores,
            "is_ood": decider.rejects(judgement),
        }
        return pd.DataFrame(columns, test.index)


def measure_logs(
    pool: pd.DataFrame,
    draws: dict[int, dict[str, list[Trial]]],
    published: pd.DataFrame,
    model: ModelSettings,
    scoring: ScoringSettings,
) -> Iterator[dict[str, Any]]:
    """Figures for each trial and its baselines. `draws` has the trials of each kind of log."""
    every = [trial for logs in draws.values() for trials in logs.values() for trial in trials]
    used = pool.loc[np.unique(np.concatenate([part.index for trial in every for part in trial]))]
    encoded = None
    for draw, logs in draws.items():
        table, log, _ = next(iter(logs.values()))[0]
        classifier = instant_classifier(table, model)
        encoded = encoded or EncodedPool(used, classifier)
        encoded.switch_to(classifier)
        plain = encoded.verdicts(Trial(table, log[:0], used[used["is_test"]]), scoring)
        rivals = [(system, "confidence", rows) for system, rows in published.groupby("system")]
        judged = {}  # by method and half, since logs with the same test texts share their baselines
        for kind, trials in logs.items():
            baseline = f"no_log_for_{kind}" if kind == "other_unknown" else "no_log"
            for half, trial in enumerate(trials):
                for method, scorer, verdicts in (
                    *rivals,
                    (baseline, scoring.scorer, plain),
                    (kind, scoring.scorer, encoded.verdicts(trial, scoring)),
                ):
                    judged[method, half] = (trial.test, scorer, verdicts)
        for (method, _), (test, scorer, verdicts) in judged.items():
            figures = measure_verdicts(test, verdicts.loc[test.index])
            yield {"method": method, "scorer": scorer, "draw": draw, **figures}
