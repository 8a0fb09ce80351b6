"""Texts to a detector's verdicts, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from threadpoolctl import LibController, ThreadpoolController

from srlood.errors import InputError
from srlood.ood.explain import explanation_types
from srlood.ood.model.features import Features
from srlood.ood.model.inputs import Inputs
from srlood.ood.scoring.calibration import caught_by
from srlood.ood.scoring.scorers import Judgement
from srlood.slots.finder import SlotFinder
from srlood.text import Label, is_blank

if TYPE_CHECKING:
    from srlood.ood.detector import Detector

FEW_TEXTS = 64

Columns = dict[str, list[Any]]  # of plain values, with a row for each text


@cache
def _blas() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def _blas_on_one_thread() -> Iterator[None]:
    """As threadpoolctl's `limit`, which takes ten times as long."""
    # Never restoring a 1, which may be that of another thread's call, and would then stay.
    before = [(library, threads) for library in _blas() if (threads := library.num_threads) != 1]
    try:
        for library, _ in before:
            library.set_num_threads(1)
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


def judge(detector: "Detector", inputs: Inputs) -> tuple[Features, Judgement]:
    classifier, decider = detector.classifier, detector.decider
    features = classifier.extract(inputs)
    # After small products, idle BLAS threads spin on the cores that the encoder needs.
    with _blas_on_one_thread() if len(inputs.texts) <= FEW_TEXTS else nullcontext():
        judgement = decider.judge(features)
        if second := classifier.second_look(inputs, features, judgement.probabilities):
            rows, exact = second
            judgement.probabilities[rows], judgement.scores[rows] = decider.judge(exact)
    if detector.tagger:
        _weigh_by_slots(detector, detector.tagger.finder, inputs.texts, judgement.probabilities)
    return features, judgement


def _weigh_by_slots(
    detector: "Detector", finder: SlotFinder, texts: Sequence[str], probabilities: np.ndarray
) -> None:
    """Where the label is in doubt, favour the intents that can have the text's slots.

    No rejection changes, and nor does the label of a text that was learnt.
    """
    classes, best = detector.classes, probabilities.argmax(1)
    within_reach = probabilities.max(1) * np.exp(-finder.misfit_limits(classes)[best])
    rows = ((probabilities > within_reach[:, None]).sum(1) > 1).nonzero()[0]
    if not len(rows):
        return
    doubtful, catch_all = [texts[row] for row in rows], detector.decider.catch_all
    weighed = probabilities[rows] * np.exp(-finder.misfits(doubtful, classes))
    stays = caught_by(catch_all, best[rows]) | caught_by(catch_all, weighed.argmax(1))
    changes = ~(stays | detector.has_learnt(doubtful))
    probabilities[rows[changes]] = (weighed / weighed.sum(1, keepdims=True))[changes]


def predict_columns(
    detector: "Detector", chunks: Iterable[list[str]], explain: bool, top_k: int | None
) -> Iterator[Columns]:
    if top_k is not None and (not isinstance(top_k, int | np.integer) or top_k < 1):
        raise InputError(f"top_k must be a whole number from 1 up, not {top_k!r}")
    classifier, decider = detector.classifier, detector.decider
    cut_texts = 0
    for texts in chunks:
        roles = detector.roles_for_hints(texts) if explain else None
        inputs = detector.inputs_of(texts, roles)
        cut_texts += inputs.cut_texts
        features, judgement = judge(detector, inputs)
        probabilities, scores = judgement
        scores[[is_blank(text) for text in texts]] = decider.calibration.scores[-1] + 1
        predicted = probabilities.argmax(1).tolist()
        columns: Columns = {
            "text": texts,
            "label": [classifier.classes[number] for number in predicted],
            "confidence": probabilities.max(1).tolist(),
            "score": scores.tolist(),
            "p_value": decider.calibration.p_values(scores).tolist(),
            "is_ood": decider.rejects(judgement).tolist(),
        }
        if top_k:
            columns["ranking"] = _rankings(probabilities, classifier.classes, top_k)
        if detector.tagger:
            columns["slots"] = detector.tagger.find(texts, columns["label"])
        if explain:
            columns["nearest"] = detector.explainer.nearest(features)
            columns["least_familiar"] = detector.explainer.least_familiar(roles, predicted)
        yield columns
    classifier.report_cut(cut_texts)


def as_records(chunks: Iterable[Columns]) -> list[dict[str, Any]]:
    return [
        dict(zip(columns, row, strict=True))
        for columns in chunks
        for row in zip(*columns.values(), strict=True)
    ]


def _rankings(probabilities: np.ndarray, classes: list[Label], top_k: int) -> list[Any]:
    best = (-probabilities).argsort(stable=True)[:, :top_k]
    return [
        [{"label": classes[number], "confidence": float(row[number])} for number in numbers]
        for row, numbers in zip(probabilities, best.tolist(), strict=True)
    ]


def prediction_schema(detector: "Detector", explain: bool, top_k: int | None) -> pa.Schema:
    label = pa.array(detector.classes).type
    numbers = dict.fromkeys(("confidence", "score", "p_value"), pa.float64())
    columns = {"text": pa.string(), "label": label, **numbers, "is_ood": pa.bool_()}
    if top_k:
        columns["ranking"] = pa.list_(pa.struct({"label": label, "confidence": pa.float64()}))
    if detector.tagger:
        columns["slots"] = detector.tagger.column_type
    return pa.schema(columns | (explanation_types(label) if explain else {}))
