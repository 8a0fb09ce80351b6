"""The one training loop: AdamW, warm-up and linear decay, the best epoch by validation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm
from transformers import PreTrainedModel

from srlood.atomic import atomic_file
from srlood.errors import InputError
from srlood.nn.batching import training_batches
from srlood.nn.cuda_graphs import GraphedStep
from srlood.nn.device import (
    deterministic,
    device_of,
    memory_advice,
    mixed_precision,
    seeded,
    to_device,
)
from srlood.settings import TrainConfig

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.06
IGNORED = -100  # a target that cross_entropy skips


@dataclass(frozen=True)
class Task:
    """What to train, and on what."""

    model: nn.Module
    encoder: PreTrainedModel | None  # the part of `model` that learns at the lower rate
    lengths: np.ndarray  # of the training examples
    collate: Callable[[Any], Any]  # row numbers -> a batch: a NamedTuple of tensors
    loss: Callable[[Any], Tensor]  # of a batch
    validate: Callable[[], float] | None  # in percent, higher is better; None keeps the last epoch
    metric: str = "accuracy"
    # Draws an epoch's batches itself, in whatever form `collate` takes.
    batches: Callable[[np.random.Generator], Any] | None = None


@memory_advice()
def train(task: Task, config: TrainConfig, checkpoint: Path | None = None) -> list[float]:
    """Leave the model at its best epoch, the later one on a tie; return each epoch's score.

    With `checkpoint`, every epoch is saved there, and a killed run goes on from the last one.
    """
    model, device = task.model, device_of(task.model)
    weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizer = _optimizer(task, config)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    epochs = config.epochs_for(len(task.lengths))

    draw_batches = task.batches or partial(training_batches, task.lengths, config.batch_size)

    scores: list[float] = []
    best: dict[str, Tensor] = {}
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(state["weights"], strict=False)
        optimizer.load_state_dict(state["optimizer"])
        scores, best = state["scores"], state["best"]
        log.info("resuming after epoch %d", len(scores))

    total = torch.zeros(
        (), device=device
    )  # of the losses; read once an epoch, as that stalls a GPU

    def update(batch: Any) -> None:
        total.add_(_backward(task, batch, device, config.bf16))
        if config.max_grad_norm:
            nn.utils.clip_grad_norm_(weights.values(), config.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()

    graphed = config.cuda_graphs and GraphedStep.runs_on(device)
    step = GraphedStep(update, device) if graphed else update
    # Set after loading, since a checkpoint brings its own. A graph would freeze a plain number.
    for group in optimizer.param_groups:
        group.update(capturable=graphed, lr=torch.zeros((), device=device) if graphed else 0.0)

    for epoch in range(len(scores), epochs):
        # Seeded by the epoch, so that a resumed run equals an uninterrupted one.
        rng = np.random.default_rng([config.seed, epoch])
        batches = draw_batches(rng)
        title = f"epoch {epoch + 1}/{epochs}"
        total.zero_()
        model.train()
        with seeded(int(rng.integers(2**32))), deterministic(device):
            for number, rows in enumerate(tqdm(batches, title, leave=False, disable=None)):
                share = rate_share((epoch + (number + 0.5) / len(batches)) / epochs)
                for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                    if graphed:
                        group["lr"].fill_(peak * share)
                    else:
                        group["lr"] = peak * share
                step(to_device(task.collate(rows), device))
        if not total.isfinite():
            raise InputError("training diverged: lower learning_rate and head_learning_rate")

        model.eval()
        with torch.no_grad(), mixed_precision(device, config.bf16):
            scores.append(task.validate() if task.validate else 0.0)
        verdict = f", validation {task.metric} {scores[-1]:.1f}%" if task.validate else ""
        log.info("%s: loss %.3f%s", title, total / len(batches), verdict)
        if task.validate and scores[-1] == max(scores):
            best = {name: p.detach().to("cpu", copy=True) for name, p in weights.items()}
        if checkpoint and len(scores) < epochs:
            state = {"weights": weights, "optimizer": optimizer.state_dict()}
            with atomic_file(checkpoint) as draft:
                torch.save({**state, "scores": scores, "best": best}, draft)

    model.load_state_dict(best, strict=False)
    model.eval()
    return scores


def rate_share(done: float) -> float:
    """The share of the peak learning rate, when a share `done` of the steps has been taken."""
    return min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


def _backward(task: Task, batch: Any, device: torch.device, bf16: bool) -> Tensor:
    """Compute the gradients, and return the loss."""
    try:
        with mixed_precision(device, bf16):
            loss = task.loss(batch)
        loss.backward()
    except RuntimeError as error:
        refused = device.type == "cuda" and "use_deterministic_algorithms" in str(error)
        if not refused or torch.is_deterministic_algorithms_warn_only_enabled():
            raise
        # Better to train on, under torch's warning that names the kernel, than to stop.
        torch.set_deterministic_debug_mode("warn")
        task.model.zero_grad()
        return _backward(task, batch, device, bf16)
    return loss.detach()


def _optimizer(task: Task, config: TrainConfig) -> torch.optim.AdamW:
    pretrained: dict[Tensor, float] = {}
    if task.encoder is not None:
        encoder_rate = config.rate_for(task.encoder.config.hidden_size)
        pretrained = dict.fromkeys(task.encoder.parameters(), encoder_rate)
    groups: dict[tuple[float, float], list[Any]] = {}
    for weight in task.model.parameters():
        if weight.requires_grad:
            rate = pretrained.get(weight, config.head_learning_rate)
            decay = 0.01 if weight.ndim > 1 else 0.0  # none on biases and LayerNorm
            groups.setdefault((rate, decay), []).append(weight)
    options = [{"params": p, "lr": lr, "weight_decay": decay} for (lr, decay), p in groups.items()]
    return torch.optim.AdamW(options, eps=1e-6, fused=True)
