"""Where tensors live, and at which precision they are multiplied."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from random import Random
from typing import Any

import torch
from torch.fx.node import map_aggregate

from srlood.errors import InputError
from srlood.settings import check_device

log = logging.getLogger(__name__)


def choose_device(name: str = "auto", float64: bool = False) -> torch.device:
    """The named device or, for "auto", a usable CUDA card, then Apple's MPS, then the CPU.

    `float64` says that the model needs that type, which MPS lacks.
    """
    name = check_device(name)
    kind, _, number = name.partition(":")
    if name == "cuda":
        candidates = _cards()
    elif number:  # torch keeps it in a signed byte, which would wrap around
        candidates = [torch.device(kind, min(int(number), 127))]
    elif name == "auto":
        cards = _cards() if torch.cuda.device_count() else []
        candidates = [*cards, torch.device("mps"), torch.device("cpu")]
    else:
        candidates = [torch.device(name)]
    for device in candidates:
        problem = _why_unusable(device, float64)
        if not problem:
            model = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
            _log_once(logging.INFO, f"device: {device}{model}")
            return device
        if device.type == "cuda" and len(candidates) > 1:
            _log_once(logging.WARNING, f"not using {device}: {problem}")
    raise InputError(f"can't use the device {name!r}: {problem}")


@cache
def _log_once(level: int, message: str) -> None:
    log.log(level, message)


def _cards() -> list[torch.device]:
    """The caller's current card comes first."""
    if not torch.cuda.is_available():
        return [torch.device("cuda")]
    current = torch.cuda.current_device()
    numbers = sorted(range(torch.cuda.device_count()), key=lambda number: number != current)
    return [torch.device("cuda", number) for number in numbers]


def _why_unusable(device: torch.device, float64: bool) -> str | None:
    if device.type == "cpu":
        return None
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            return "MPS needs a Mac with Apple silicon"
        return "this model computes in float64, which MPS lacks" if float64 else None
    build, count = f"torch {torch.__version__}", torch.cuda.device_count()
    if not torch.backends.cuda.is_built():
        return f"{build} was built without CUDA; install a CUDA build from pytorch.org"
    if not count:
        return "no GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if not torch.cuda.is_available():
        return (
            f"CUDA doesn't start, most often because the driver is too old for {build} (CUDA "
            f"{torch.version.cuda}); update the driver, or install a build for an older CUDA"
        )
    if device.index >= count:
        return f"the last GPU is cuda:{count - 1}"
    major, minor = torch.cuda.get_device_capability(device)
    if not torch.version.hip and not _has_kernels(major, minor):
        return (
            f"{build} has no kernels for the {torch.cuda.get_device_name(device)} (compute "
            f"capability {major}.{minor}); install a build for another CUDA from pytorch.org"
        )
    return None


def _has_kernels(major: int, minor: int) -> bool:
    """Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in builds
    )


def device_of(module: torch.nn.Module) -> torch.device:
    return next(module.parameters()).device


def to_device(batch: Any, device: torch.device) -> Any:
    """A tensor, or a tuple of them, named or not and however nested."""

    def move(part: Any) -> Any:
        # Only CUDA is sure to have read the source by the time that it returns.
        return (
            part.to(device, non_blocking=device.type == "cuda") if torch.is_tensor(part) else part
        )

    return map_aggregate(batch, move)


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """bf16 on devices with instructions for it: emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    """Suspend mixed precision, for small differences that bf16 would round away."""
    kind = "cpu" if tensor.is_cpu else "mps" if tensor.is_mps else "cuda"
    return torch.autocast(kind, enabled=False)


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


class _ByteDropout(torch.nn.Dropout):
    """On a CPU, torch draws a random number for each value, which takes a tenth of a step."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if not (self.training and states.is_cpu and 0 < (dropped := round(256 * self.p)) < 256):
            return super().forward(states)
        draws = torch.empty(-(-states.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.uint8)[: states.numel()].view(states.shape).ge_(dropped)
        return states * kept.to(states.dtype).mul_(256 / (256 - dropped))


def speed_up_dropout(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is torch.nn.Dropout:
            module.__class__ = _ByteDropout


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's random numbers for a while, and then give the caller's own back.

    This never starts CUDA, so move a model to its card before drawing numbers there.
    """
    with ExitStack() as restore:
        # The second tuple is empty until CUDA has started.
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if torch.backends.mps.is_available():
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """On CUDA, use kernels that add in a fixed order for a while, as a CPU's always do."""
    if device.type != "cuda":
        yield
        return
    cudnn, options = torch.backends.cudnn, torch.utils.deterministic
    with ExitStack() as restore:
        restore.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        # With "warn", attention would keep its nondeterministic backward pass.
        torch.set_deterministic_debug_mode("error")
        # Benchmarking picks kernels by their timing. Filling new memory only costs time.
        for owner, flag in ((cudnn, "benchmark"), (options, "fill_uninitialized_memory")):
            restore.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, False)
        yield


def fresh_random() -> Random:
    """Python's generator, seeded by torch's, so that `seeded` fixes it too."""
    return Random(int(torch.randint(2**62, ())))


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise  # MPS and CUDA's own libraries have no class for it
        raise InputError(
            "the GPU ran out of memory. Lower batch_size or raise frozen_share for training; or "
            "free the GPU, choose a smaller encoder, or set device to cpu"
        ) from None
