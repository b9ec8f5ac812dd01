"""A whole training step as a CUDA graph: one launch in place of a thousand."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dcgcn_pyg.data.batch import VQABatch

Update = Callable[[VQABatch], Tensor]


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class Replayer:
    """Calls `update`, always the same, on a batch, and returns its loss.

    The first batch of a shape runs as it is, which compiles kernels and creates the optimiser's state. The
    second is captured, and it and all later ones are replayed. So each batch makes exactly one update. The
    graphs share their memory: nothing in it outlives a step, since the loss is copied out at once.

    It keeps no reference to `update`, whose owner holds it. In a cycle, its graphs would wait for the garbage
    collector, which may run during another's capture and spoil that (pytorch#161037).
    """

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._captured: dict[Hashable, _Captured | None] = {}

    def __call__(self, update: Update, batch: VQABatch) -> Tensor:
        if batch.static is None:
            return update(batch)
        tensors = batch.tensors()
        shape = batch.static.most_regions, *((name, tensor.shape) for name, tensor in tensors.items())
        batch = replace(batch, unpadded=None)  # A graph would freeze it.
        if shape not in self._captured:
            self._captured[shape] = None
            return self._warm_up(update, batch)
        captured = self._captured[shape] = self._captured[shape] or self._capture(update, batch)
        torch._foreach_copy_(captured.inputs, list(tensors.values()))  # No public call copies many at once.
        captured.graph.replay()
        return captured.loss.clone()

    def _warm_up(self, update: Update, batch: VQABatch) -> Tensor:
        """On the stream that will capture, since libraries set themselves up for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            # Outside a graph, an optimiser advises against `capturable`.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            loss = update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, update: Update, batch: VQABatch) -> _Captured:
        graph, own = torch.cuda.CUDAGraph(), batch.with_tensors(torch.clone)
        with torch.cuda.graph(graph, self._pool, self._stream):
            loss = update(own)
        return _Captured(graph, list(own.tensors().values()), loss)
