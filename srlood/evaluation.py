"""The one way to measure a model, whether it is a detector or a slot tagger."""

from typing import Any, Protocol


class Evaluation(dict[str, Any]):
    """Figures in percent, by name. Each kind prints as a table for people."""

    def to_dict(self) -> dict[str, Any]:
        return dict(self)


class Model(Protocol):
    def evaluate(self, *data: Any, **options: Any) -> Evaluation: ...


def evaluate(model: Model, *data: Any, **options: Any) -> Evaluation:
    """The same as `model.evaluate(...)`: see `Detector.evaluate` and `SlotTagger.evaluate`."""
    return model.evaluate(*data, **options)
