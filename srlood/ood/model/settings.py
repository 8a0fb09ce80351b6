"""The methods, and the settings of training."""

from typing import Literal, NamedTuple

from pydantic import Field

from srlood.settings import TrainConfig

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MethodName = Literal["instant", "proto", "ce", "scl", "margin", "srl", "srlood"]


class Method(NamedTuple):
    """A head, and the weights of the losses that are added to cross-entropy."""

    head: Literal["prototypes", "cls", "roles"] | None  # None trains nothing
    contrastive: float = 0
    margin: float = 0
    masking: float = 0

    @property
    def is_published(self) -> bool:
        """The papers' methods read texts as they are, and ours tidy them first."""
        return self.head in ("cls", "roles")


METHODS: dict[MethodName, Method] = {
    "instant": Method(None),
    "proto": Method("prototypes"),
    "ce": Method("cls"),
    "scl": Method("cls", contrastive=2),
    "margin": Method("cls", margin=2),
    "srl": Method("roles", margin=3),
    "srlood": Method("roles", margin=3, masking=1),
}


class ModelSettings(TrainConfig):
    method: MethodName = "proto"
    encoder: str = DEFAULT_ENCODER
    max_length: int | None = Field(None, ge=8)  # tokens; None takes what the encoder declares
    ignore_spelling: bool = True
    frozen_share: float = Field(0.5, ge=0, lt=1)  # of the encoder's layers, from the bottom
    encoder_dropout: bool = False
    head_layers: int = Field(1, ge=1)  # of the role methods' Transformer head
    missing_role: Literal["verb", "zeros"] = "verb"  # what stands in for it in the feature
    mask_prob: float = Field(0.3, ge=0, le=1)
    masking_trains_encoder: bool = False  # true in the paper's text, and false in its code

    @property
    def uses_roles(self) -> bool:
        return METHODS[self.method].head == "roles"


# Those that mean nothing to the instant model.
TUNING_SETTINGS = frozenset(ModelSettings.model_fields) - {
    "encoder", "max_length", "ignore_spelling", "device", "seed"
}  # fmt: skip
