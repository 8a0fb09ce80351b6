"""Where tensors live, and at which precision they are multiplied."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from srlood.errors import InputError


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's random numbers for a while, and then give the caller's own back."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "the GPU ran out of memory. Lower batch_size or max_length, raise frozen_share, choose "
            "a smaller encoder, or set CUDA_VISIBLE_DEVICES= to use the CPU"
        ) from None
