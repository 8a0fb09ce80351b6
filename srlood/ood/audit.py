"""What is wrong with a training table: its labels, as the other rows see them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from srlood.ood.evaluation import Confusion, confused_pairs
from srlood.ood.fit_data import Conflict, conflicts, fit_data
from srlood.ood.fitting import DetectorSettings, fit_instant
from srlood.ood.scoring.held_out import CrossValidation
from srlood.ood.scoring.kernel.leave_one_out import likely_mislabelled
from srlood.text import Label, quoted

SHOWN = 20  # of each kind, in the table for people


class Suspect(NamedTuple):
    text: str
    label: Label
    suggestion: Label


@dataclass(frozen=True, repr=False)
class Audit:
    """Each list has the worst first."""

    mislabelled: list[Suspect]
    conflicts: list[Conflict]
    confusions: list[Confusion]

    def to_dict(self) -> dict[str, Any]:
        return {name: [entry._asdict() for entry in found] for name, found in vars(self).items()}

    def __repr__(self) -> str:
        sections = {
            "Likely mislabelled rows": [
                f"{quoted(s.text)} is {s.label!r}, but reads like {s.suggestion!r}"
                for s in self.mislabelled
            ],
            "Texts under more than one label": [
                f"{quoted(c.text)} is {' and '.join(map(repr, c.labels))}" for c in self.conflicts
            ],
            "Pairs of classes that are confused": [
                f"{c.labels[0]!r} and {c.labels[1]!r}: {c.errors} of their {c.texts} texts"
                for c in self.confusions
            ],
        }
        blocks = []
        for title, lines in sections.items():
            rest = [f"and {len(lines) - SHOWN:,} more: --json lists all"] * (len(lines) > SHOWN)
            blocks.append("\n  ".join([f"{title}: {len(lines):,}", *lines[:SHOWN], *rest]))
        return "\n\n".join(blocks)


def audit(texts: Iterable[str], labels: Iterable[Label], **settings: Any) -> Audit:
    """Judge each row by an instant model of all the others. `settings` are those of `Detector`."""
    data = fit_data(texts, labels)
    unused_rate = {"reject_rate": 0.5}  # which any table can keep
    classifier, _, results = fit_instant(
        data, DetectorSettings.parse(settings | unused_rate | {"tune": False})
    )
    classes, rows = classifier.classes, data.table["text"].tolist()
    done = cast(CrossValidation, results.held_out.cross_validation)
    numbers = done.examples.labels
    given, predicted = ([classes[n] for n in ns] for ns in (numbers, done.results.predicted))
    worst = likely_mislabelled(done.results, numbers)
    suspects = (Suspect(rows[row], given[row], predicted[row]) for row in worst)
    return Audit(
        list(dict.fromkeys(suspects)), conflicts(data.table), confused_pairs(given, predicted)
    )
