"""Text classifiers that can say "none of these"."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from srlood.errors import InputError, extra_needed

if TYPE_CHECKING:
    from srlood.deploy.export import export
    from srlood.evaluation import evaluate
    from srlood.ood.audit import audit
    from srlood.ood.comparison import compare
    from srlood.ood.detector import Detector
    from srlood.ood.discovery import discover
    from srlood.ood.review import review
    from srlood.roles.tagger import RoleTagger
    from srlood.slots.tagger import SlotTagger

__all__ = [
    "Detector",
    "InputError",
    "RoleTagger",
    "SlotTagger",
    "audit",
    "compare",
    "discover",
    "evaluate",
    "export",
    "review",
]

# ONNX Runtime reports to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# On a GPU, transformers would download kernels and run them.
os.environ.setdefault("USE_HUB_KERNELS", "0")

# Lazy, so that `srlood --help` and the light stages don't pay for importing torch.
_MODULES = {
    "Detector": "ood.detector",
    "RoleTagger": "roles.tagger",
    "SlotTagger": "slots.tagger",
    "audit": "ood.audit",
    "compare": "ood.comparison",
    "discover": "ood.discovery",
    "evaluate": "evaluation",
    "export": "deploy.export",
    "review": "ood.review",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'srlood' has no attribute {name!r}")
    with extra_needed("train"):
        return getattr(import_module(f"srlood.{_MODULES[name]}"), name)
