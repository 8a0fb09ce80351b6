"""A detector for ONNX Runtime: in int8 where that changes next to nothing, and else in fp32."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, cast

import numpy as np
import onnx
import pandas as pd
from tokenizers import Tokenizer

from srlood.deploy.quantise import quantise
from srlood.errors import InputError, extra_needed
from srlood.nn.runtime import Precision
from srlood.ood.detector import Detector
from srlood.ood.fit_data import filled_texts
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import VIEWS
from srlood.ood.model.inputs import equal_length_batches
from srlood.ood.model.onnx_classifier import OnnxClassifier
from srlood.ood.scoring.calibration import USUAL_RATE
from srlood.ood.scoring.decider import Decider, ScoringData, ScoringSettings
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.metrics import auroc
from srlood.ood.scoring.scorers import Examples
from srlood.text import as_texts

log = logging.getLogger(__name__)

LEAST_SAME = 99.0  # percent of verdicts, and of labels
MOST_AUROC_SHIFT = 0.2  # points
LEAST_TEXTS = 100  # fewer can't show 99%
ENOUGH_TEXTS = 1000  # with fewer, chance has much say in the comparison
MOST_TEXTS = 5000  # of each kind, in the comparison
STAND_IN_TEXTS = 5000
FOLDS = 5
INT8_KERNEL_ROWS = 1500  # a smaller table is as quick in fp32
SAMPLE_TOKENS = 5000  # of training texts to set int8's scales by, and as many of scrambled ones
SCRAMBLED_TEXTS = 1000
TRACE_TOLERANCE = 1e-3


class Trial(NamedTuple):
    """Two detectors, and texts that they haven't learnt."""

    old: Detector
    new: Detector
    known: list[str]
    ood: list[str]


@dataclass(frozen=True)
class Agreement:
    """How an export compares with its original. Shares are in percent."""

    texts: int
    verdicts: float
    labels: float
    auroc_shift: float

    @classmethod
    def of(cls, *trials: Trial) -> "Agreement":
        """With no `ood`, AUROC is measured against spliced texts, which count for nothing else."""
        has_ood = any(trial.ood for trial in trials)
        befores, afters, kinds = [], [], []
        for old, new, known, ood in trials:
            others = ood if has_ood else _spliced(known)
            befores.append(old.predict(known + others))
            afters.append(new.predict(known + others))
            kinds += [True] * len(known) + [False] * len(others)
        before, after, is_known = pd.concat(befores), pd.concat(afters), np.array(kinds)
        scores = (table["score"].to_numpy() for table in (before, after))
        first, second = (auroc(of_one[is_known], of_one[~is_known]) for of_one in scores)
        same = (before[["is_ood", "label"]] == after[["is_ood", "label"]])[is_known | has_ood]
        verdicts, labels = 100 * same.sum() / len(same)
        return cls(len(same), verdicts, labels, second - first)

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

    `known` texts set its threshold. An int8 one is compared with an fp32 one on them, on texts
    that are held out, and on any `ood` texts.
    """
    classifier, decider = detector.classifier, detector.decider
    unknown = _sample(filled_texts(ood), MOST_TEXTS)
    given = decider.calibration.texts if known is None else as_texts(known, "known")
    if known is not None:  # first, so that too few texts fail before the work
        decider = Detector.of(classifier, decider, detector.roles).calibrate(given).decider
    decider = replace(decider, calibration=replace(decider.calibration, texts=()))
    model, texts = _graph_of(classifier), _sample(decider.texts["text"].tolist(), 2000)

    def on_onnx(graph: onnx.ModelProto, precision: Precision, decider: Decider) -> Detector:
        shared = classifier.tokenizer, classifier.classes, classifier.settings, classifier.tidier
        exported = OnnxClassifier(*shared, graph.SerializeToString(), precision)
        return Detector.of(exported, decider, detector.roles)

    exported = on_onnx(model, "fp32", decider)
    _check_trace(detector, exported, texts[:32])
    if int8:
        is_large = len(decider.texts) >= INT8_KERNEL_ROWS
        graph = quantise(model, _batches(detector, texts))
        small = on_onnx(graph, "int8", _with_int8_kernel(decider, is_large))
        if _passes(exported, small, detector.usable(given), unknown):
            exported = small
    if detector.tagger:
        from srlood.deploy.slots import export_tagger

        exported.tagger = export_tagger(detector.tagger, texts, int8)
    return exported


def _with_int8_kernel(decider: Decider, int8: bool) -> Decider:
    if not isinstance(decider.scorer, Kernel):
        return decider
    return replace(decider, scorer=replace(decider.scorer, int8=int8))


def _passes(exact: Detector, small: Detector, held_out: list[str], unknown: list[str]) -> bool:
    """Enough `held_out` texts set the threshold of `small` anew. Else it must hold as it is."""
    if len(held_out) >= LEAST_TEXTS:
        small.calibrate(held_out)
    trials = [Trial(exact, small, _sample(held_out, MOST_TEXTS), unknown)]
    if len(held_out) < ENOUGH_TEXTS and exact.decider.scorer.cross_validates:
        trials += _stand_ins(exact, small, ENOUGH_TEXTS - len(held_out))
    if (count := sum(len(trial.known) for trial in trials)) < LEAST_TEXTS:
        message = "kept fp32: int8 needs %d known texts to check it, not %d. Give more with --known"
        log.warning(message, LEAST_TEXTS, count)
        return False
    agreement = Agreement.of(*(trial for trial in trials if trial.known or trial.ood))
    if agreement.is_close:
        log.info("int8: %s", agreement)
    else:
        log.warning("kept fp32, since int8 changes too much: %s", agreement)
    return agreement.is_close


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
    # Both precisions meet the same scorer, so the quicker one may encode what it learns.
    examples = Examples(small.classifier.features_of(table), table["class"].to_numpy())
    nothing = examples.take(slice(0))
    settings = ScoringSettings(reject_rate=max(decider.calibration.reject_rate, USUAL_RATE))
    for fold in range(FOLDS):
        training, known = examples.take(folds != fold), table["text"][folds == fold].tolist()
        data = ScoringData(training, nothing, nothing, nothing.features, decider.catch_all, False)
        old, _ = Decider.fit(data, settings)
        new = _with_int8_kernel(old, cast(Kernel, decider.scorer).int8)
        yield Trial(
            Detector.of(exact.classifier, old, exact.roles),
            Detector.of(small.classifier, new, small.roles),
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
    for sample in (texts, _scrambled(texts, detector.classifier.tokenizer)):
        inputs = detector.inputs_of(sample)
        lengths = inputs.ids.lengths[inputs.ids.starts < SAMPLE_TOKENS]
        for rows in equal_length_batches(lengths, 512):
            yield inputs.unpadded(rows)._asdict()


def _scrambled(texts: list[str], tokenizer: Tokenizer) -> list[str]:
    """Words of the table among any of the encoder's. Scales from the table alone would clip what
    unknown texts hold, and double their squared error."""
    random, own, size = Random(0), " ".join(texts).split(), tokenizer.get_vocab_size()
    # Low numbers are the common tokens.
    tokens = (tokenizer.decode([int(size * random.random() ** 2)]) for _ in range(SAMPLE_TOKENS))
    others = [word for token in tokens if (word := token.strip(" #")).isalnum()] or own
    return [
        " ".join(random.choice(random.choice([own, others])) for _ in range(random.randint(1, 12)))
        for _ in range(SCRAMBLED_TEXTS)
    ]
