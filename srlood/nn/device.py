"""Where tensors live, and at which precision they are multiplied."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

import torch

from srlood.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    return torch.device(name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu")


def device_of(module: torch.nn.Module) -> torch.device:
    return next(module.parameters()).device


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """bf16 on devices with instructions for it: emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    """Suspend mixed precision, for small differences that bf16 would round away."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


class _OneDnnLinear(torch.nn.Linear):
    """Torch's fp32 products go to MKL, which on AMD processors runs at half of oneDNN's speed."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if not states.is_cpu or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return super().forward(states)
        # The operator that torch.compile itself emits for CPU inference.
        return torch.ops.mkldnn._linear_pointwise(states, self.weight, self.bias, "none", [], "")


def speed_up_inference(model: torch.nn.Module) -> None:
    if torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _OneDnnLinear


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's random numbers for a while, and then give the caller's own back."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def fresh_random() -> Random:
    """Python's generator, seeded by torch's, so that `seeded` fixes it too."""
    return Random(int(torch.randint(2**62, ())))


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "the GPU ran out of memory. Lower batch_size or raise frozen_share for training; or "
            "free the GPU, choose a smaller encoder, or set CUDA_VISIBLE_DEVICES= to use the CPU"
        ) from None
