"""The fitted scorers, the texts that they were fitted on, and the calibrated threshold."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file

from srlood.data.cells import Label
from srlood.data.splits import class_numbers, distinct
from srlood.ood.calibration import Calibration, check_reachable, texts_needed
from srlood.ood.features import Features
from srlood.ood.fit_settings import FitSettings, ScorerName
from srlood.ood.folder import CALIBRATION
from srlood.ood.reference import Reference, fit_reference
from srlood.ood.scorers import (
    FITTED_ON_VALIDATION,
    SCORERS,
    in_parts,
)
from srlood.storage import read_manifest, write_manifest


def validation_needed(settings: FitSettings) -> int:
    return texts_needed(settings.reject_rate) * (
        2 if settings.scorer in FITTED_ON_VALIDATION else 1
    )


def divide(validation: pd.DataFrame, settings: FitSettings) -> tuple[np.ndarray, np.ndarray]:
    """The rows for `maha` and `cosine`, and the rows that calibrate the deciding scorer."""
    fitting = calibrating = distinct(validation)
    if settings.scorer in FITTED_ON_VALIDATION:  # it would match each text to itself
        fitting, calibrating = np.array_split(np.random.default_rng(0).permutation(fitting), 2)
    check_reachable(settings.reject_rate, len(calibrating))
    return fitting, calibrating


@dataclass(frozen=True, repr=False)
class Scoring:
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
        settings: FitSettings,
    ) -> Self:
        def take(
            table: pd.DataFrame, features: Features, rows: np.ndarray
        ) -> tuple[pd.DataFrame, Features, torch.Tensor]:
            numbers = class_numbers(table["label"].iloc[rows], classes)
            texts = pd.DataFrame({"text": table["text"].to_numpy()[rows], "class": numbers})
            return texts, features.take(rows), torch.tensor(numbers)

        fitting, calibrating = divide(validation[0], settings)
        # Without copies, or a repeated text would be all of its own neighbours.
        texts, features, labels = take(*training, distinct(training[0], per_class=True))
        held_texts, held_features, held_labels = take(*validation, fitting)
        reference = fit_reference(features, labels, held_features, held_labels)
        if settings.scorer in FITTED_ON_VALIDATION:
            texts = pd.concat([texts, held_texts], ignore_index=True)
        scores = in_parts(SCORERS[settings.scorer], reference, validation[1].take(calibrating))
        calibration = Calibration.of(scores.double().numpy(), settings.reject_rate)
        return cls(settings.scorer, reference, texts, calibration)

    def score(self, features: Features, scorer: ScorerName | None = None) -> np.ndarray:
        return in_parts(SCORERS[scorer or self.scorer], self.reference, features).double().numpy()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.reference, folder / "reference.safetensors")
        self.texts.to_parquet(folder / "texts.parquet")
        self.calibration.save(folder / CALIBRATION.name)
        write_manifest(folder, scorer=self.scorer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            read_manifest(folder)["scorer"],
            load_file(folder / "reference.safetensors"),
            pd.read_parquet(folder / "texts.parquet"),
            Calibration.load(folder / CALIBRATION.name),
        )
