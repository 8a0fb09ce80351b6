import json
import logging
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import gpu_check
from srlood import InputError, RoleTagger
from srlood.nn import cuda_graphs, device, training
from srlood.nn.batching import inference_batches
from srlood.nn.contrastive import contrastive_loss, unit_mean
from srlood.nn.device import choose_device, deterministic, memory_advice, mixed_precision, seeded
from srlood.nn.encoders import pretrained_encoder, pretrained_tokenizer
from srlood.nn.training import Task, train
from srlood.roles.network import RoleNetwork
from srlood.roles.stored import StoredTagger
from srlood.settings import TrainConfig

CUDA = torch.device("cuda", 0)
V100, T4, L4, H100 = (7, 0), (7, 5), (8, 9), (9, 0)


@pytest.fixture
def machine(monkeypatch, caplog):
    """Fakes what torch says of a machine, with a build of torch for CUDA 13."""

    def fake(*cards, driver=True, built=True, mps=False, current=0):
        answers = {
            "device_count": lambda: len(cards),
            "is_available": lambda: bool(cards) and driver,
            "current_device": lambda: current,
            "get_device_capability": lambda card: cards[card.index],
            "get_device_name": lambda card: f"card {card.index}",
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    monkeypatch.setattr(logging.getLogger("srlood"), "propagate", True)
    caplog.set_level(logging.INFO, "srlood")
    device._log_once.cache_clear()
    return fake


@pytest.mark.parametrize(
    ("cards", "options", "chosen", "warning"),
    [
        ([], {}, "cpu", None),
        ([], {"mps": True}, "mps", None),
        ([L4], {}, "cuda:0", None),
        ([(13, 0)], {}, "cuda:0", None),  # newer than the build, so it compiles the PTX
        ([H100, H100], {"current": 1}, "cuda:1", None),
        ([V100], {}, "cpu", "no kernels for the card 0 (compute capability 7.0)"),
        ([(10, 0)], {}, "cpu", "no kernels"),
        ([V100, T4], {}, "cuda:1", "no kernels"),
        ([H100], {"driver": False}, "cpu", "driver is too old"),
    ],
)
def test_auto_takes_a_usable_device_and_says_so_once(
    cards, options, chosen, warning, machine, caplog
):
    machine(*cards, **options)
    assert choose_device() == choose_device() == torch.device(chosen)
    *warnings, news = caplog.messages
    assert news.startswith(f"device: {chosen}")
    assert [warning in message for message in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "cards", "options", "reason"),
    [
        ("cuda", [], {"built": False}, "built without CUDA"),
        ("cuda", [], {}, "no GPU was found"),
        ("cuda:0", [H100], {"driver": False}, "driver is too old"),
        ("cuda", [V100], {}, "no kernels"),
        ("cuda:0", [V100, H100], {}, "no kernels"),
        ("cuda:1", [H100], {}, "the last GPU is cuda:0"),
        ("cuda:999", [H100], {}, "the last GPU is cuda:0"),
        ("mps", [H100], {}, "needs a Mac"),
        ("gpu", [H100], {}, "unknown device 'gpu'"),
    ],
)
def test_a_named_device_that_is_unusable_is_refused(name, cards, options, reason, machine):
    machine(*cards, **options)
    with pytest.raises(InputError, match=reason):
        choose_device(name)
    assert choose_device("cpu") == torch.device("cpu")


def test_a_misspelt_device_is_a_settings_error():
    with pytest.raises(InputError, match="device: unknown device 'cuda0'"):
        TrainConfig.parse({"device": "cuda0"})


def test_mps_has_no_float64_no_bf16_and_its_own_memory_error(machine):
    machine(mps=True)
    assert choose_device(float64=True) == torch.device("cpu")
    with pytest.raises(InputError, match="float64"):
        choose_device("mps", float64=True)
    with mixed_precision(choose_device()):
        assert not torch.is_autocast_enabled("mps")
    assert sum(map(len, inference_batches(np.full(999, 20), "mps"))) == 999
    with pytest.raises(InputError, match="Lower batch_size"), memory_advice():
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.06 GB)")


def test_seeding_restores_the_generators_in_use_and_starts_no_gpu(machine, monkeypatch):
    machine(H100, driver=False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", Mock(side_effect=RuntimeError("old driver")))
    expected = torch.rand(3, generator=torch.Generator().manual_seed(7))
    for cards in ((), (torch.Generator(),)):
        monkeypatch.setattr(torch.cuda, "default_generators", cards)
        generators = (torch.default_generator, *cards)
        before = [generator.get_state() for generator in generators]
        with seeded(7):
            assert all(torch.equal(torch.rand(3, generator=g), expected) for g in generators)
        assert all(map(torch.equal, before, (generator.get_state() for generator in generators)))


def test_determinism_gives_the_callers_settings_back(monkeypatch):
    def settings():
        fills = torch.utils.deterministic.fill_uninitialized_memory
        return torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark, fills

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with deterministic(torch.device("cpu")):
        assert settings() == (0, True, True)
    with pytest.raises(KeyError), deterministic(CUDA):
        assert settings() == (2, False, False)
        raise KeyError
    assert settings() == (0, True, True)


def test_a_kernel_with_no_deterministic_form_warns_and_training_goes_on(monkeypatch):
    model = nn.Linear(2, 1)

    def loss(batch):
        batch.clone().put_(torch.tensor([0]), torch.tensor([1.0]))  # has none on a CPU either
        return model(batch).sum()

    task = Task(model, None, np.ones(1), None, loss, None)
    monkeypatch.setattr(training, "mixed_precision", lambda *_: nullcontext())
    with pytest.warns(UserWarning, match="deterministic"), deterministic(CUDA):
        training._backward(task, torch.ones(2), CUDA, False)
    assert model.weight.grad.tolist() == [[1, 1]]
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_role_taggers_grus_leave_cuda_autocast(encoder):
    network, seen = RoleNetwork(pretrained_encoder(encoder)).to("meta"), []
    for module in network.modules():
        if isinstance(module, nn.GRU):
            module.register_forward_pre_hook(
                lambda *_: seen.append(torch.is_autocast_enabled("cuda"))
            )
    ids = torch.zeros(2, 3, dtype=torch.long, device="meta")
    torch.set_autocast_enabled("cuda", True)
    try:
        network.head.frames(network(ids, ids > 0, ids, ids > 0), ids > 0, ids[:, 0])
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [False] * 6


class FakeGraph(TorchDispatchMode):
    """As in CUDA, capture changes nothing, and replay runs the same kernels on the same memory."""

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        def memory(values):
            return map_aggregate(values, lambda v: v.detach() if torch.is_tensor(v) else v)

        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        kwargs = kwargs or {}
        if kernel.namespace != "aten" or kernel.is_view or torch.Tag.inplace_view in kernel.tags:
            return kernel(*args, **kwargs)
        for argument, value in zip(kernel._schema.arguments, args, strict=False):
            if argument.is_write:
                self.overwritten += [(t, t.clone()) for t in tensors(memory(value))]
        result = kernel(*args, **kwargs)
        self.kernels.append((kernel, memory(args), memory(kwargs), tensors(memory(result))))
        return result

    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, places in self.kernels:
            for place, result in zip(places, tensors(kernel(*args, **kwargs)), strict=True):
                place.copy_(result)


def tensors(values):
    return list(filter(torch.is_tensor, cuda_graphs._parts(values)))


@pytest.fixture
def graphs(monkeypatch):
    """Lets the CPU capture steps. The value lists the graphs that were made."""
    made = []

    @contextmanager
    def capture(graph, pool, stream):
        made.append(graph)
        assert pool == "shared"
        with monkeypatch.context() as patch, torch.random.fork_rng([]), graph:
            patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            yield
        for place, before in reversed(graph.overwritten):
            place.copy_(before)

    stream = SimpleNamespace(wait_stream=lambda _: None)
    fakes = {"CUDAGraph": FakeGraph, "graph": capture, "graph_pool_handle": lambda: "shared"}
    fakes |= dict.fromkeys(["Stream", "current_stream"], lambda *_: stream)
    fakes |= dict.fromkeys(["device", "stream"], lambda _: nullcontext())
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(cuda_graphs.GraphedStep, "runs_on", lambda _: True)
    return made


class Tokens(NamedTuple):
    ids: torch.Tensor
    mask: torch.Tensor


class Batch(NamedTuple):
    tokens: Tokens
    labels: torch.Tensor


EAGER = TrainConfig(epochs=3, batch_size=4, learning_rate=1e-3, max_grad_norm=0.1, bf16=False)
GRAPHED = EAGER.model_copy(update={"cuda_graphs": True})


def tiny_task(encoder):
    """Six steps an epoch, with dropout, on batches of two widths."""
    with seeded(0):
        model, ids = pretrained_encoder(encoder), torch.randint(5, 99, (24, 16))
    lengths = np.repeat([4, 6, 12, 15], 6)

    def collate(rows):
        width = 8 if lengths[rows].max() <= 8 else 16
        mask = torch.arange(width) < torch.tensor(lengths[rows, None])
        return Batch(Tokens(ids[rows, :width], mask), torch.tensor(rows % 2))

    def loss(batch):
        states = model(batch.tokens.ids, attention_mask=batch.tokens.mask).last_hidden_state
        return contrastive_loss(unit_mean(states, batch.tokens.mask), batch.labels)

    return Task(model, model, lengths, collate, loss, lambda: 0.0)


def trained(task, config, checkpoint=None):
    train(task, config, checkpoint)
    return task.model.state_dict()


def test_graphs_learn_like_the_eager_loop(encoder, graphs, monkeypatch):
    graphed = trained(tiny_task(encoder), GRAPHED)
    assert len(graphs) == 2 and sum(graph.replays for graph in graphs) == 3 * 6 - 2
    # A graph's learning rate is rounded to fp32, and nothing else differs.
    torch.testing.assert_close(graphed, trained(tiny_task(encoder), EAGER), rtol=0, atol=1e-5)
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPHS", 0)
    torch.testing.assert_close(graphed, trained(tiny_task(encoder), GRAPHED), rtol=0, atol=0)
    assert len(graphs) == 2


@pytest.mark.parametrize(("then", "atol"), [(GRAPHED, 0), (EAGER, 1e-5)])
def test_a_graphed_run_resumes(then, atol, encoder, graphs, tmp_path):
    killed = replace(tiny_task(encoder), validate=Mock(side_effect=[0.0, KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        train(killed, GRAPHED, tmp_path / "checkpoint.pt")
    two_more = replace(tiny_task(encoder), validate=Mock(side_effect=[0.0, 0.0]))
    resumed = trained(two_more, then, tmp_path / "checkpoint.pt")
    torch.testing.assert_close(resumed, trained(tiny_task(encoder), GRAPHED), rtol=0, atol=atol)


def test_a_step_that_reads_a_value_back_is_refused_with_advice(encoder, graphs):
    task = tiny_task(encoder)
    reads_back = replace(task, loss=lambda batch: task.loss(batch) * int(batch.labels.sum()))
    with pytest.raises(InputError, match="set cuda_graphs to false"):
        train(reads_back, GRAPHED)


def test_graphs_are_ignored_off_cuda(encoder):
    weights = (trained(tiny_task(encoder), config) for config in (EAGER, GRAPHED))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_gpu_check_rehearses_on_a_cpu(encoder, tmp_path, monkeypatch):
    network = RoleNetwork(pretrained_encoder(encoder))
    nn.init.constant_(network.head.is_verb.bias, -2)  # few verbs, which saves time
    files = RoleTagger(network, pretrained_tokenizer(encoder, 64)).to_files()
    monkeypatch.setattr(gpu_check, "tagger", lambda _: StoredTagger(files, "cpu"))
    monkeypatch.setattr(gpu_check, "run_isolated", gpu_check.run_part)  # spares four imports
    out = tmp_path / "gpu.json"
    assert gpu_check.main(["--rehearse", "--small-encoder", encoder, "--out", str(out)]) == 0
    results = json.loads(out.read_text())
    assert results["machine"]["rehearsal"] and results["agreement"]["srlood"]["largest_gap"] == 0
    assert results["speed"]["eager"]["times_plain"] > 0
    assert set(results["paper"]["ood"]) == {"near", "far"}


@pytest.mark.parametrize(("loss", "graphed", "epochs"), [(1.1, True, 10), (9.0, False, 3)])
def test_the_gpu_check_fits_its_epochs_to_the_time(loss, graphed, epochs, tmp_path, monkeypatch):
    timed = {"eager": {"ms_a_step": 120, "training_loss": 1.0}}
    timed["graphs"] = {"ms_a_step": 14, "training_loss": loss}
    out = tmp_path / "gpu.json"
    out.write_text(json.dumps({"speed": timed}))
    monkeypatch.setattr(gpu_check, "read_tables", lambda _: {"train": range(4800)})
    monkeypatch.setattr(gpu_check, "Detector", Mock(side_effect=RuntimeError("CUDA error")))
    options = SimpleNamespace(out=out, dataset="trec", encoder="any", device="auto", epochs=None)
    gpu_check.run_part(gpu_check.paper, options, 270)
    paper = json.loads(out.read_text())["paper"]
    assert (paper["settings"]["cuda_graphs"], paper["settings"]["epochs"]) == (graphed, epochs)
    assert ("note" in paper) == (epochs < 10) and paper["error"] == "RuntimeError: CUDA error"
