"""Text classifiers that can say "none of these"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from srlood.errors import InputError
    from srlood.ood.detector import Detector
    from srlood.ood.evaluation import evaluate
    from srlood.roles.tagger import RoleTagger
    from srlood.slots.tagger import SlotTagger

__all__ = ["Detector", "InputError", "RoleTagger", "SlotTagger", "evaluate"]

# Lazy, so that `srlood --help` and the light stages don't pay for importing torch.
_MODULES = {
    "Detector": "ood.detector",
    "InputError": "errors",
    "RoleTagger": "roles.tagger",
    "SlotTagger": "slots.tagger",
    "evaluate": "ood.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'srlood' has no attribute {name!r}")
    return getattr(import_module(f"srlood.{_MODULES[name]}"), name)
