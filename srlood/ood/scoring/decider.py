"""The fitted scorers, the texts that they were fitted on, and the calibrated threshold."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from srlood.ood.fit_settings import ScorerName, ScoringSettings
from srlood.ood.folder import CALIBRATION, REFERENCE, TEXTS
from srlood.ood.model.features import Features
from srlood.ood.reference import PER_TEXT, Reference, fit_reference
from srlood.ood.scoring.calibration import Calibration, check_reachable, texts_needed
from srlood.ood.scoring.scorers import FITTED_ON_VALIDATION, SCORERS, in_parts
from srlood.persistence import read_manifest, write_manifest
from srlood.splits import class_numbers, distinct
from srlood.text import Label


def validation_needed(settings: ScoringSettings) -> int:
    return texts_needed(settings.reject_rate) * (
        2 if settings.scorer in FITTED_ON_VALIDATION else 1
    )


def divide(validation: pd.DataFrame, settings: ScoringSettings) -> tuple[np.ndarray, np.ndarray]:
    """The rows for `maha` and `cosine`, and the rows that calibrate the deciding scorer."""
    fitting = calibrating = distinct(validation)
    if settings.scorer in FITTED_ON_VALIDATION:  # it would match each text to itself
        fitting, calibrating = np.array_split(np.random.default_rng(0).permutation(fitting), 2)
    check_reachable(settings.reject_rate, len(calibrating))
    return fitting, calibrating


@dataclass(frozen=True, repr=False)
class Decider:
    scorer: ScorerName
    reference: Reference
    # text and class number: the training texts in the reference's order, then any validation
    # texts that the deciding scorer was fitted on. None of them may calibrate it.
    texts: pd.DataFrame
    calibration: Calibration

    @classmethod
    def fit(
        cls,
        training: tuple[pd.DataFrame, Features],
        validation: tuple[pd.DataFrame, Features],
        classes: list[Label],
        settings: ScoringSettings,
    ) -> Self:
        def take(
            table: pd.DataFrame, features: Features, rows: np.ndarray
        ) -> tuple[pd.DataFrame, Features, np.ndarray]:
            numbers = class_numbers(table["label"].iloc[rows], classes)
            order = numbers.argsort(stable=True)
            rows, numbers = rows[order], numbers[order]
            texts = pd.DataFrame({"text": table["text"].to_numpy()[rows], "class": numbers})
            return texts, features.take(rows), numbers

        fitting, calibrating = divide(validation[0], settings)
        # Without copies, or a repeated text would be all of its own neighbours.
        texts, features, labels = take(*training, distinct(training[0], per_class=True))
        held_texts, held_features, held_labels = take(*validation, fitting)
        reference = fit_reference(features, labels, held_features, held_labels)
        if settings.scorer in FITTED_ON_VALIDATION:
            texts = pd.concat([texts, held_texts], ignore_index=True)
        scores = _scores(settings.scorer, reference, validation[1].take(calibrating))
        kept = validation[0]["text"].iloc[calibrating].tolist()
        calibration = Calibration.of(scores, settings.reject_rate, kept)
        return cls(settings.scorer, reference, texts, calibration)

    def score(self, features: Features, scorer: ScorerName | None = None) -> np.ndarray:
        return _scores(scorer or self.scorer, self.reference, features)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.ascontiguousarray(array) for name, array in self.reference.items()}
        save_file(arrays, folder / REFERENCE.name)
        self.texts.to_parquet(folder / TEXTS.name)
        self.calibration.save(folder / CALIBRATION.name)
        write_manifest(folder, scorer=self.scorer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        scorer, reference = read_manifest(folder)["scorer"], load_file(folder / REFERENCE.name)
        texts = pd.read_parquet(folder / TEXTS.name)
        # The format lets training texts come in any order, and scorers want them by class.
        order = reference["labels"].argsort(stable=True)
        for name in PER_TEXT:
            reference[name] = reference[name][order]
        texts = texts.iloc[np.r_[order, len(order) : len(texts)]].reset_index(drop=True)
        return cls(scorer, reference, texts, Calibration.load(folder / CALIBRATION.name))


def _scores(scorer: ScorerName, reference: Reference, features: Features) -> np.ndarray:
    return in_parts(SCORERS[scorer], reference, features).astype(float)
