"""A detector for ONNX Runtime: in int8 where that changes next to nothing, and else in fp32."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np

from srlood.deploy.graph import trace
from srlood.deploy.quantise import quantise
from srlood.errors import InputError
from srlood.nn.batching import inference_batches
from srlood.ood.detector import Detector
from srlood.ood.model.onnx_classifier import OnnxClassifier, Precision
from srlood.ood.model.torch_classifier import TorchClassifier
from srlood.ood.scoring.metrics import auroc
from srlood.text import as_texts, is_blank

log = logging.getLogger(__name__)

LEAST_SAME = 99.0  # percent of verdicts, and of labels
MOST_AUROC_SHIFT = 0.2  # points
LEAST_TEXTS = 100  # fewer can't show 99%
MOST_TEXTS = 5000  # of each kind, in the comparison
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

    `known` texts set its threshold; by default, those that `fit` held out. An int8 one is compared,
    on them and on any `ood` texts, with an fp32 one whose threshold they set.
    """
    classifier, decider = detector.classifier, detector.decider
    if not isinstance(classifier, TorchClassifier):
        raise InputError("this detector is an export already: export the one that `fit` made")
    given = decider.calibration.texts if known is None else as_texts(known, "known")
    unknown = [text for text in as_texts(ood, "ood") if not is_blank(text)]
    # First, so that too few texts fail before the work.
    original = (
        detector
        if known is None
        else Detector.of(classifier, decider, detector.roles).calibrate(given)
    )
    model = trace(classifier)

    def detector_of(graph: Any, precision: Precision) -> Detector:
        parts = (classifier.tokenizer, classifier.classes, classifier.settings)
        calibration = replace(original.calibration, texts=())
        exported = OnnxClassifier(*parts, graph.SerializeToString(), precision)
        return Detector.of(exported, replace(decider, calibration=calibration), detector.roles)

    exact, texts = detector_of(model, "fp32"), _sample(decider.texts["text"].tolist(), 2000)
    _check_trace(detector, exact, texts[:32])
    if not int8:
        return exact
    if len(held_out := detector.usable(given)) < LEAST_TEXTS:
        message = "kept fp32: int8 needs %d known texts to check it, not %d. Give more with --known"
        log.warning(message, LEAST_TEXTS, len(held_out))
        return exact
    small = detector_of(quantise(model, _batches(detector, texts)), "int8").calibrate(held_out)
    agreement = Agreement.of(
        exact, small, _sample(held_out, MOST_TEXTS), _sample(unknown, MOST_TEXTS)
    )
    if agreement.is_close:
        log.info("int8: %s", agreement)
        return small
    log.warning("kept fp32, since int8 changes too much: %s", agreement)
    return exact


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
    for before, after in zip(old[1:], new[1:], strict=True):
        if not np.allclose(before, after, TRACE_TOLERANCE, TRACE_TOLERANCE):
            raise InputError("this encoder gives other results in ONNX, so it can't be exported")


def _batches(detector: Detector, texts: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """Of texts of one length each, so that no padding is among the tokens."""
    inputs = detector.inputs_of(texts)
    lengths = inputs.ids.lengths[inputs.ids.starts < SAMPLE_TOKENS]
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for places in inference_batches(lengths[rows], "cpu"):
            yield inputs.collate(rows[places])._asdict()
