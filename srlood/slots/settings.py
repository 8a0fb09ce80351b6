"""The methods of slot filling, and the settings of training."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from srlood.settings import TrainConfig

MethodName = Literal[
    "light",
    "cmda",
    "cmda_no_word",
    "cmda_no_slot",
    "cmda_no_contrast",
    "crf",
    "noise",
    "noise_cw",
    "ovslot",
    "nat_augment",
    "nat_stability",
    "love",
]
TYPOS = ("keyboard", "ocr", "random")


class Method(NamedTuple):
    """The variants of a sentence that training sees, and what it asks of them."""

    noises: tuple[str, ...] = ()  # a word-level variant for each
    infill: bool = False  # a slot-level variant, written by BART
    swap: bool = False  # slots take other sentences' values, before any noise
    contrast: bool = False
    stability: bool = False  # variants copy the original's tag scores, and learn no tags
    perturbation: Literal["random", "gradient"] | None = None  # of slot words' embeddings
    window: int = 0  # words on each side, joined to a word's vector
    impute: bool = False  # vectors for the words that have none


METHODS: dict[MethodName, Method] = {
    "light": Method(("any",), swap=True),
    "cmda": Method(TYPOS, infill=True, contrast=True),
    "cmda_no_word": Method(infill=True, contrast=True),
    "cmda_no_slot": Method(TYPOS, contrast=True),
    "cmda_no_contrast": Method(TYPOS, infill=True),
    "crf": Method(),
    "noise": Method(perturbation="random"),
    "noise_cw": Method(perturbation="random", window=2),
    "ovslot": Method(perturbation="gradient"),
    "nat_augment": Method(("synthetic",)),
    "nat_stability": Method(("synthetic",), stability=True),
    "love": Method(impute=True),
}


class SlotSettings(TrainConfig):
    method: MethodName = "light"
    backbone: Literal["compact", "transformer", "bilstm"] = "compact"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"  # for the BiLSTM, LOVE's word pieces
    vectors: str | None = None  # the BiLSTM's: a text file in GloVe's format
    infiller: str = "facebook/bart-base"
    lesson_size: int = Field(3000, ge=0)  # sentences that adapt the infiller to the slot types
    open_types: tuple[str, ...] = ()  # the slots with an open vocabulary; none means all
    choose_by: Literal["f1", "f1_ov"] = "f1"
    batch_size: int = Field(32, ge=2)
    cuda_graphs: Literal[False] = False  # the CRF's loop depends on the batch
    word_rate: float = Field(0.3, gt=0, le=1)
    character_rate: float = Field(0.3, gt=0, le=1)
    swap_rate: float = Field(0.3, ge=0, le=1)
    alpha: float = Field(0.5, ge=0, le=1)
    word_temperature: float = Field(0.1, gt=0)
    slot_temperature: float = Field(0.1, gt=0)
    tag_variants: bool = True  # whether they incur the tagging loss too
    epsilon: float = Field(0.5, gt=0)  # the length of a perturbation

    @model_validator(mode="after")
    def _method_suits_backbone(self) -> Self:
        method = METHODS[self.method]
        if self.backbone != "bilstm" and (method.window or method.impute):
            raise ValueError(f"the method {self.method} needs the backbone bilstm")
        if not self.tag_variants and not (method.contrast or method.stability):
            raise ValueError(f"without tag_variants, {self.method} would learn nothing from them")
        if method.impute and not self.vectors:
            raise ValueError("the method love needs vectors")
        return self

    def is_open(self, slot_type: str) -> bool:
        return not self.open_types or slot_type in self.open_types

    def epochs_for(self, texts: int) -> int:
        """Five passes over a large set, and more over a smaller one: 30 over 350 sentences."""
        return self.epochs or min(max(5, round(560 / texts**0.5)), 40)

    def rate_for(self, width: int) -> float:
        """Half as much again as a detector's, which makes up for the few passes."""
        return self.learning_rate or 1.5 * super().rate_for(width)
