"""Typed settings: an unknown key or a value out of range is a clear error."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from srlood.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                choices = get_close_matches(str(key), cls.model_fields, 1) or cls.model_fields
                raise ValueError(f"unknown setting {key!r}; did you mean {' or '.join(choices)}?")
        return values

    @classmethod
    def parse(cls, values: Any) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("; ".join(map(_describe, error.errors()))) from None


def _describe(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    message: str = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        message += f", not {problem['input']!r}"
    return f"{where}: {message}" if where else message


def check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", str(name)):
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda, cuda:N or mps")
    return str(name)


DeviceName = Annotated[str, AfterValidator(check_device)]


class TrainConfig(Settings):
    """What the training loop needs to know."""

    epochs: int | None = Field(None, ge=1)  # None: see `epochs_for`
    batch_size: int = Field(64, ge=2)
    learning_rate: float | None = Field(None, gt=0)  # of pretrained weights; None: see `rate_for`
    head_learning_rate: float = Field(2e-3, gt=0)  # of new weights
    max_grad_norm: float | None = Field(1.0, gt=0)
    bf16: bool = True  # where the device has instructions for it
    cuda_graphs: bool = False  # replay each step as a CUDA graph
    device: DeviceName = "auto"  # never saved: it belongs to a machine, not to a model
    seed: int = Field(0, ge=0, lt=2**32)

    def epochs_for(self, texts: int) -> int:
        """Four passes, or more where a small set would get too few steps from four."""
        steps_per_epoch = -(-texts // self.batch_size)
        return self.epochs or min(max(4, -(-100 // steps_per_epoch)), 20)

    def rate_for(self, width: int) -> float:
        """Wider encoders need smaller steps: 2e-4 at width 384, and the usual 5e-5 at 768."""
        return self.learning_rate or 2e-4 * min(1, 384 / width) ** 2
