"""A training step as a CUDA graph. With small batches, a GPU mostly waits for kernel launches."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from srlood.errors import InputError

MAX_GRAPHS = 32  # batches of further shapes run eagerly


def _parts(batch: Any) -> list[Any]:
    parts: list[Any] = []
    map_aggregate(batch, parts.append)
    return parts


class GraphedStep:
    """Calls `step` once on each batch, through one graph for each shape of batch.

    A shape's first batch runs eagerly, which is the warm-up that capture needs. Its second is
    captured, which computes nothing, and then replayed. `step` must leave its results in tensors
    that exist already: nothing in the graphs' shared memory then outlives a replay, so they can
    run in any order. Its Python code doesn't run in a replay.
    """

    def __init__(self, step: Callable[[Any], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)  # the default stream can't be captured
        self.pool = torch.cuda.graph_pool_handle()
        self.warm: set[tuple[Any, ...]] = set()
        self.graphs: dict[tuple[Any, ...], tuple[torch.cuda.CUDAGraph, list[Any]]] = {}

    @staticmethod
    def runs_on(device: torch.device) -> bool:
        return device.type == "cuda"

    def __call__(self, batch: Any) -> None:
        parts = _parts(batch)
        shape = tuple((p.shape, p.dtype) if isinstance(p, Tensor) else p for p in parts)
        with torch.cuda.device(self.device):
            if shape in self.warm and shape not in self.graphs and len(self.graphs) < MAX_GRAPHS:
                self.graphs[shape] = self._capture(batch)
            if shape not in self.graphs:
                self._run_eagerly(batch)
                self.warm.add(shape)
                return
            graph, inputs = self.graphs[shape]
            for place, part in zip(inputs, parts, strict=True):
                if isinstance(part, Tensor):
                    place.copy_(part)
            graph.replay()

    def _run_eagerly(self, batch: Any) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            self.step(batch)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, batch: Any) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
        inputs = map_aggregate(batch, lambda p: p.clone() if isinstance(p, Tensor) else p)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
                self.step(inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # There is no going on eagerly: a broken capture can leave CUDA's generator unusable.
            raise InputError(
                "this model's training step can't be captured as a CUDA graph: set cuda_graphs "
                f"to false. {str(error.__context__ or error).splitlines()[0]}"
            ) from error
        return graph, _parts(inputs)
