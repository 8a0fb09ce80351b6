"""Our training loop against a plain fp32 eager one, over the same model, loss and real texts.

python -m benchmarks.train_speed trec --encoder FacebookAI/roberta-large --compile

Each loop runs two epochs of --batches batches at the paper's settings. The second epoch gives the
speed, and what the first takes beyond it is start-up.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.data import tables
from srlood import RoleTagger
from srlood.nn.device import device_of
from srlood.nn.training import WARM_UP_SHARE, train
from srlood.ood.model.inputs import with_roles
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.torch_classifier import classifier_tokenizer
from srlood.ood.model.train import prepare


def plain_loop(task, settings):
    """As tutorials write it: shuffled batches, fp32, the default AdamW, the loss read each step."""
    weights = [weight for weight in task.model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, settings.learning_rate, eps=1e-6)
    batches = -(-len(task.lengths) // settings.batch_size)
    steps, rng = settings.epochs * batches, np.random.default_rng(settings.seed)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda s: min((s + 0.5) / steps / WARM_UP_SHARE, (1 - s / steps) / (1 - WARM_UP_SHARE)),
    )
    for _ in range(settings.epochs):
        task.model.train()
        for rows in np.array_split(rng.permutation(len(task.lengths)), batches):
            loss = task.loss(*(tensor.to(device_of(task.model)) for tensor in task.collate(rows)))
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            loss.item()
        task.model.eval()
        task.validate()


def measure(loop, data, settings):
    """Each epoch's seconds, without validation, and the last accuracy."""
    task, seconds, accuracies = prepare(*data, settings)[1], [], []

    def validate():
        nonlocal start
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        accuracies.append(task.validate())
        start = time.perf_counter()
        return accuracies[-1]

    start = time.perf_counter()
    loop(replace(task, validate=validate), settings)
    return *seconds, accuracies[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--encoder", default=ModelSettings().encoder)
    parser.add_argument("--batches", type=int, default=300)
    parser.add_argument("--rate", type=float, default=1e-5, help="the learning rate")
    parser.add_argument("--compile", action="store_true", help="also time the compiled step")
    options = parser.parse_args()
    paper = {"frozen_share": 0, "encoder_dropout": True, "head_layers": 3, "batch_size": 12}
    rates = {
        "learning_rate": options.rate,
        "head_learning_rate": options.rate,
        "max_grad_norm": None,
    }
    settings = ModelSettings(encoder=options.encoder, method="srlood", epochs=2, **paper, **rates)
    texts = tables(options.dataset, max_train=12 * options.batches, max_held_out=200)
    tokenizer, parse = classifier_tokenizer(settings), RoleTagger.pretrained().parse
    data = [with_roles(texts[split], tokenizer, parse) for split in ("train", "validation")]

    loops = {"plain": (plain_loop, settings), "ours": (train, settings)}
    if options.compile:
        loops["compiled"] = (train, settings.model_copy(update={"compile": True}))
    plain = None
    for name, (loop, its_settings) in loops.items():
        first, second, accuracy = measure(loop, data, its_settings)
        plain = plain or second
        print(
            f"{name}: {1000 * second / options.batches:.0f} ms a step, {plain / second:.2f} times "
            f"plain; start-up {max(0, first - second):.0f} s; validation accuracy {accuracy:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
