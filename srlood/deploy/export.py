"""A detector for ONNX Runtime: in int8 where that changes next to nothing, and else in fp32."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple, cast

import numpy as np
import onnx
import pandas as pd

from srlood.deploy.checks import LEAST_SAME, LEAST_TEXTS, Agreement, check_trace
from srlood.deploy.quantise import in_fp16, quantise, scrambled
from srlood.errors import InputError, extra_needed
from srlood.nn.runtime import equal_length_batches
from srlood.ood.detector import Detector
from srlood.ood.fit_data import filled_texts
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import VIEWS
from srlood.ood.model.onnx_classifier import OnnxClassifier
from srlood.ood.scoring.calibration import USUAL_RATE
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.held_out import ScoringData
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import Examples
from srlood.text import as_texts

log = logging.getLogger(__name__)

AMPLY_SAME = 99.7  # percent of labels. Under it, fp32 decides between classes that nearly tie
TIE_ERRORS = 2.5  # "nearly", in standard deviations of int8's error
ENOUGH_TEXTS = 1000  # with fewer, chance has much say in the comparison
MOST_TEXTS = 5000  # of each kind, in the comparison
STAND_IN_TEXTS = 5000
FOLDS = 5
INT8_KERNEL_ROWS = 1500  # a smaller table is as quick in fp32
SAMPLE_TOKENS = 5000  # of training texts to set int8's scales by, and as many of scrambled ones


class Trial(NamedTuple):
    """Texts, and the fp32 detector and the int8 one's decider that haven't learnt them."""

    old: Detector
    decider: Decider
    known: list[str]
    ood: list[str]


def export(
    detector: Detector,
    known: Iterable[str] | None = None,
    ood: Iterable[str] = (),
    int8: bool = True,
) -> Detector:
    """The same detector on ONNX Runtime. Save it, and it loads and predicts without torch.

    `known` texts set its threshold. An int8 one is compared with an fp32 one on them, on texts
    that are held out, and on any `ood` texts.
    """
    classifier, decider = detector.classifier, detector.decider
    unknown = _sample(filled_texts(ood), MOST_TEXTS)
    given = decider.calibration.texts if known is None else as_texts(known, "known")
    if known is not None:  # first, so that too few texts fail before the work
        copy = Detector.of(classifier, decider, detector.roles)
        decider = copy.calibrate(given, all_known=True).decider
    decider = replace(decider, calibration=replace(decider.calibration, texts=()))
    model, texts = _graph_of(classifier), _sample(decider.texts["text"].tolist(), 2000)

    shared = classifier.tokenizer, classifier.classes, classifier.settings, classifier.tidier
    exact = OnnxClassifier(*shared, model.SerializeToString(), "fp32")
    exported = Detector.of(exact, decider, detector.roles)
    inputs = detector.inputs_of(texts[:32])
    old, new = classifier.extract(inputs), exact.extract(inputs)
    for view in VIEWS:
        check_trace(getattr(old, view), getattr(new, view))
    if int8:
        graph = quantise(model, _batches(detector, texts))
        small = OnnxClassifier(*shared, graph.SerializeToString(), "int8")
        exported = _if_close(exported, small, model, detector.usable(given), unknown) or exported
    if detector.tagger:
        from srlood.deploy.slots import export_tagger

        exported.tagger = export_tagger(detector.tagger, texts, int8)
    return exported


def _with_int8_kernel(decider: Decider, int8: bool) -> Decider:
    if not isinstance(decider.scorer, Kernel):
        return decider
    return replace(decider, scorer=replace(decider.scorer, int8=int8))


def _if_close(
    exact: Detector,
    small: OnnxClassifier,
    model: onnx.ModelProto,
    held_out: list[str],
    unknown: list[str],
) -> Detector | None:
    """Enough `held_out` texts set the int8 threshold anew. Otherwise it must hold as it is."""
    int8_kernel = len(exact.decider.texts) >= INT8_KERNEL_ROWS
    new = Detector.of(small, _with_int8_kernel(exact.decider, int8_kernel), exact.roles)
    if recalibrates := len(held_out) >= LEAST_TEXTS:
        new.calibrate(held_out, all_known=True)
    trials = [Trial(exact, new.decider, _sample(held_out, MOST_TEXTS), unknown)]
    if len(held_out) < ENOUGH_TEXTS and exact.decider.scorer.cross_validates:
        trials += _stand_ins(exact, new, ENOUGH_TEXTS - len(held_out))
    if (count := sum(len(trial.known) for trial in trials)) < LEAST_TEXTS:
        message = "kept fp32: int8 needs %d known texts to check it, not %d. Give more with --known"
        log.warning(message, LEAST_TEXTS, count)
        return None
    compare = _comparison([trial for trial in trials if trial.known or trial.ood])
    agreement, kind = compare(small), "int8"
    if agreement.labels < AMPLY_SAME and agreement.verdicts >= LEAST_SAME:
        margin = TIE_ERRORS * agreement.lead_error
        small = replace(small, tie_graph=in_fp16(model).SerializeToString(), tie_margin=margin)
        agreement, kind = compare(small), "int8, and fp32 for near ties"
    if not agreement.is_close:
        log.warning("kept fp32, since int8 changes too much: %s", agreement)
        return None
    log.info("%s: %s", kind, agreement)
    new = Detector.of(small, new.decider, new.roles)
    # Near ties are judged again, which moves their scores.
    return new.calibrate(held_out, all_known=True) if recalibrates and small.tie_graph else new


def _comparison(trials: list[Trial]) -> Callable[[Classifier], Agreement]:
    """With no unknown texts, AUROC is measured against spliced ones."""
    other = "ood" if any(trial.ood for trial in trials) else "spliced"
    texts = [t.known + (t.ood if other == "ood" else _spliced(t.known)) for t in trials]
    pairs = list(zip(trials, texts, strict=True))
    kinds = ["known" if n < len(t.known) else other for t, part in pairs for n in range(len(part))]
    before = pd.concat(trial.old.predict(part, top_k=2) for trial, part in pairs)

    def compare(small: Classifier) -> Agreement:
        after = (Detector.of(small, t.decider, t.old.roles).predict(p, top_k=2) for t, p in pairs)
        return Agreement.of(before, pd.concat(after), np.array(kinds))

    return compare


def _graph_of(classifier: Classifier) -> onnx.ModelProto:
    if not isinstance(classifier, OnnxClassifier):
        with extra_needed("train"):
            from srlood.deploy.graph import trace
        from srlood.ood.model.torch_classifier import TorchClassifier

        return trace(cast(TorchClassifier, classifier))
    if classifier.settings.method != "instant" or classifier.precision != "fp32":
        raise InputError("this detector is an export already: export the one that `fit` made")
    return onnx.load_from_string(classifier.graph)


def _stand_ins(exact: Detector, small: Detector, wanted: int) -> Iterator[Trial]:
    """A kernel has learnt all its texts. Each stand-in is fitted without a fold of them."""
    decider = small.decider
    table = decider.texts.query("`class` >= 0").sample(frac=1, random_state=0)[:STAND_IN_TEXTS]
    if len(table) < LEAST_TEXTS / 2:
        return
    table = table.sort_values("class", kind="stable")
    # The first text of each class is in no fold, so that no class vanishes.
    folds = np.where(table.duplicated("class"), np.arange(len(table)) % FOLDS, -1)
    # Both precisions meet the same scorer, so the quicker one may encode a large table for it.
    encoding = small if len(table) > 2 * ENOUGH_TEXTS else exact
    examples = Examples(encoding.classifier.features_of(table), table["class"].to_numpy())
    nothing = examples.take(slice(0))
    settings = ScoringSettings(reject_rate=max(decider.calibration.reject_rate, USUAL_RATE))
    for fold in range(FOLDS):
        training, known = examples.take(folds != fold), table["text"][folds == fold].tolist()
        data = ScoringData(training, nothing, nothing, nothing.features, decider.catch_all, False)
        old, _ = Decider.fit(data, settings)
        yield Trial(
            Detector.of(exact.classifier, old, exact.roles),
            _with_int8_kernel(old, cast(Kernel, decider.scorer).int8),
            _sample(known, len(known)),  # shuffled, or splicing would join texts of one class
            [],
        )
        if (wanted := wanted - len(known)) < ENOUGH_TEXTS / 10:
            return


def _sample(texts: list[str], count: int) -> list[str]:
    return Random(0).sample(texts, min(count, len(texts)))


def _spliced(texts: list[str]) -> list[str]:
    """Half of one text and half of another: near the known classes, but mostly of none."""
    pairs = zip(texts, texts[1:] + texts[:1], strict=True)
    return [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in pairs]


def _batches(detector: Detector, texts: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """Of texts of one length each, so that no padding is among the tokens."""
    for sample in (texts, scrambled(texts, detector.classifier.tokenizer)):
        inputs = detector.inputs_of(sample)
        lengths = inputs.ids.lengths[inputs.ids.starts < SAMPLE_TOKENS]
        for rows in equal_length_batches(lengths, 512):
            yield inputs.unpadded(rows)._asdict()
