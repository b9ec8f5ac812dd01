"""A whole training step as a CUDA graph: one launch in place of a thousand."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from dcgcn_pyg.data.batch import VQABatch


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class Replayer:
    """Calls `update` on a batch, and returns its loss.

    The first batch of a shape runs as it is, which compiles kernels and creates the optimiser's state. The
    second is captured, and it and all later ones are replayed. So each batch makes exactly one update. The
    graphs share their memory: nothing in it outlives a step, since the loss is copied out at once.
    """

    def __init__(self, update: Callable[[VQABatch], Tensor]) -> None:
        self._update, self._pool, self._stream = update, torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._captured: dict[Hashable, _Captured | None] = {}

    def __call__(self, batch: VQABatch) -> Tensor:
        if batch.static is None:
            return self._update(batch)
        tensors = batch.tensors()
        shape = batch.static.most_regions, *((name, tensor.shape) for name, tensor in tensors.items())
        if shape not in self._captured:
            self._captured[shape] = None
            return self._warm_up(batch)
        captured = self._captured[shape] = self._captured[shape] or self._capture(batch)
        torch._foreach_copy_(captured.inputs, list(tensors.values()))
        captured.graph.replay()
        return captured.loss.clone()

    def _warm_up(self, batch: VQABatch) -> Tensor:
        """On the stream that will capture, since libraries set themselves up for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, batch: VQABatch) -> _Captured:
        graph, own = torch.cuda.CUDAGraph(), batch.with_tensors(torch.clone)
        with torch.cuda.graph(graph, self._pool, self._stream):
            loss = self._update(own)
        return _Captured(graph, list(own.tensors().values()), loss)
