"""A detector for ONNX Runtime: in int8 where that changes next to nothing, and else in fp32."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import cast

import numpy as np
import onnx

from srlood.deploy.quantise import quantise
from srlood.errors import InputError, extra_needed
from srlood.nn.batching import inference_batches
from srlood.ood.detector import Detector
from srlood.ood.fit_data import filled_texts
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import VIEWS
from srlood.ood.model.onnx_classifier import OnnxClassifier, Precision
from srlood.ood.scoring.decider import Decider, ScoringData, ScoringSettings
from srlood.ood.scoring.metrics import auroc
from srlood.ood.scoring.scorers import Examples
from srlood.splits import hold_out
from srlood.text import as_texts

log = logging.getLogger(__name__)

LEAST_SAME = 99.0  # percent of verdicts, and of labels
MOST_AUROC_SHIFT = 0.2  # points
LEAST_TEXTS = 100  # fewer can't show 99%
MOST_TEXTS = 5000  # of each kind, in the comparison
STAND_IN_TEXTS = 8000
SAMPLE_TOKENS = 16_000  # of training texts, to set int8's scales by
TRACE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Agreement:
    """How an export compares with its original. Shares are in percent."""

    texts: int
    verdicts: float
    labels: float
    auroc_shift: float

    @classmethod
    def of(cls, old: Detector, new: Detector, known: list[str], ood: list[str]) -> "Agreement":
        """Without `ood`, AUROC is measured against spliced texts, which count for nothing else."""
        real = slice(len(known) + len(ood))
        before, after = (d.predict(known + (ood or _spliced(known))) for d in (old, new))
        first, second = (
            auroc(*np.split(p["score"].to_numpy(), [len(known)])) for p in (before, after)
        )
        same = 100 * (before[real] == after[real]).mean()
        return cls(real.stop, float(same["is_ood"]), float(same["label"]), second - first)

    @property
    def is_close(self) -> bool:
        return (
            min(self.verdicts, self.labels) >= LEAST_SAME
            and abs(self.auroc_shift) < MOST_AUROC_SHIFT
        )

    def __str__(self) -> str:
        return (
            f"of {self.texts:,} texts, {self.verdicts:.1f}% keep their verdict and "
            f"{self.labels:.1f}% their label; AUROC moves by {self.auroc_shift:+.2f}"
        )


def export(
    detector: Detector,
    known: Iterable[str] | None = None,
    ood: Iterable[str] = (),
    int8: bool = True,
) -> Detector:
    """The same detector on ONNX Runtime. Save it, and it loads and predicts without torch.

    `known` texts set its threshold. An int8 one is compared with an fp32 one on them, or else on
    texts that are held out, and on any `ood` texts.
    """
    classifier, decider = detector.classifier, detector.decider
    unknown = _sample(filled_texts(ood), MOST_TEXTS)
    given = decider.calibration.texts if known is None else as_texts(known, "known")
    if known is not None:  # first, so that too few texts fail before the work
        decider = Detector.of(classifier, decider, detector.roles).calibrate(given).decider
    decider = replace(decider, calibration=replace(decider.calibration, texts=()))
    model, texts = _graph_of(classifier), _sample(decider.texts["text"].tolist(), 2000)

    def on_onnx(graph: onnx.ModelProto, precision: Precision) -> Detector:
        shared = classifier.tokenizer, classifier.classes, classifier.settings, classifier.tidier
        exported = OnnxClassifier(*shared, graph.SerializeToString(), precision)
        return Detector.of(exported, decider, detector.roles)

    exact = on_onnx(model, "fp32")
    _check_trace(detector, exact, texts[:32])
    if not int8:
        return exact
    judge, held_out = exact, detector.usable(given)
    if not held_out and decider.scorer.cross_validates:
        judge, held_out = _stand_in(exact)
    if len(held_out) < LEAST_TEXTS:
        message = "kept fp32: int8 needs %d known texts to check it, not %d. Give more with --known"
        log.warning(message, LEAST_TEXTS, len(held_out))
        return exact
    small = on_onnx(quantise(model, _batches(detector, texts)), "int8")
    if judge is exact:
        judged = small.calibrate(held_out)
    else:  # the threshold stays, so the comparison shows whether it still holds
        judged = Detector.of(small.classifier, judge.decider, detector.roles)
    agreement = Agreement.of(judge, judged, _sample(held_out, MOST_TEXTS), unknown)
    if agreement.is_close:
        log.info("int8: %s", agreement)
        return small
    log.warning("kept fp32, since int8 changes too much: %s", agreement)
    return exact


def _graph_of(classifier: Classifier) -> onnx.ModelProto:
    if not isinstance(classifier, OnnxClassifier):
        with extra_needed("train"):
            from srlood.deploy.graph import trace
        from srlood.ood.model.torch_classifier import TorchClassifier

        return trace(cast(TorchClassifier, classifier))
    if classifier.settings.method != "instant" or classifier.precision != "fp32":
        raise InputError("this detector is an export already: export the one that `fit` made")
    return onnx.load_from_string(classifier.graph)


def _stand_in(detector: Detector) -> tuple[Detector, list[str]]:
    """For a detector that has learnt all its texts: one that hasn't, and those it lacks."""
    decider, classifier = detector.decider, detector.classifier
    table = decider.texts.rename(columns={"class": "label"}).query("label >= 0")
    table = table.sample(min(len(table), STAND_IN_TEXTS), random_state=0)
    kept, held_out = hold_out(table, len(table) // 5, seed=0)
    if len(held_out) < LEAST_TEXTS:
        return detector, held_out["text"].tolist()
    training, validation = (
        Examples(classifier.features_of(t), t["label"].to_numpy()) for t in (kept, held_out)
    )
    nothing = training.take(slice(0))
    data = ScoringData(training, validation, nothing, nothing.features, decider.catch_all, True)
    rate = max(decider.calibration.reject_rate, 1 / LEAST_TEXTS)
    decider, _ = Decider.fit(data, ScoringSettings(reject_rate=rate))
    return Detector.of(classifier, decider, detector.roles), held_out["text"].tolist()


def _sample(texts: list[str], count: int) -> list[str]:
    return Random(0).sample(texts, min(count, len(texts)))


def _spliced(texts: list[str]) -> list[str]:
    """Half of one text and half of another: near the known classes, but mostly of none."""
    pairs = zip(texts, texts[1:] + texts[:1], strict=True)
    return [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in pairs]


def _check_trace(original: Detector, exported: Detector, texts: list[str]) -> None:
    """A trace follows one path through an encoder's code, which may have others."""
    inputs = original.inputs_of(texts)
    old, new = (d.classifier.extract(inputs) for d in (original, exported))
    for view in VIEWS:
        if not np.allclose(
            getattr(old, view), getattr(new, view), TRACE_TOLERANCE, TRACE_TOLERANCE
        ):
            raise InputError("this encoder gives other results in ONNX, so it can't be exported")


def _batches(detector: Detector, texts: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """Of texts of one length each, so that no padding is among the tokens."""
    inputs = detector.inputs_of(texts)
    lengths = inputs.ids.lengths[inputs.ids.starts < SAMPLE_TOKENS]
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for places in inference_batches(lengths[rows], "cpu"):
            yield inputs.collate(rows[places])._asdict()
