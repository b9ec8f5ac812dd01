"""A whole training step as a CUDA graph: one launch in place of a thousand."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dcgcn_pyg.data.batch import VQABatch

Update = Callable[[VQABatch], Tensor]  # Takes one training step on a batch, and returns its loss.


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # Each replay reads its batch from these tensors.
    loss: Tensor  # Each replay writes its loss here.


class Replayer:
    """Runs `update` on a batch through a CUDA graph, and returns the loss. Always pass the same `update`.

    The first batch of each shape runs without a graph, which compiles kernels and creates the optimiser's
    state. The second is captured, which computes nothing, and then replayed. Later ones are only replayed. So
    each batch makes exactly one update. All graphs can share one memory pool, because the loss is copied out
    at once and nothing else in the pool outlives a step.

    `update` is passed with each call, and not stored, because it is a method of the replayer's owner. Storing
    it would make a reference cycle. The graphs would then wait for the garbage collector, and freeing them
    during another capture spoils that capture (pytorch#161037).
    """

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._warm_shapes: set[Hashable] = set()
        self._captured: dict[Hashable, _Captured] = {}

    def __call__(self, update: Update, batch: VQABatch) -> Tensor:
        if batch.static is None:  # The batch fitted none of the static shapes.
            return update(batch)
        tensors = batch.tensors()
        tensor_shapes = tuple((name, tensor.shape) for name, tensor in tensors.items())
        shape = (batch.static.most_regions, tensor_shapes)
        batch = replace(batch, unpadded=None)  # A graph would replay the first unpadded batch for ever.
        if shape not in self._warm_shapes:
            self._warm_shapes.add(shape)
            return self._warm_up(update, batch)
        if shape not in self._captured:
            self._captured[shape] = self._capture(update, batch)
        captured = self._captured[shape]
        torch._foreach_copy_(captured.inputs, list(tensors.values()))  # No public call copies many at once.
        captured.graph.replay()
        return captured.loss.clone()

    def _warm_up(self, update: Update, batch: VQABatch) -> Tensor:
        """Run `update` on the stream that will capture it, since libraries set up each stream separately."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            # Outside a graph, an optimiser advises against `capturable`.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            loss = update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, update: Update, batch: VQABatch) -> _Captured:
        graph = torch.cuda.CUDAGraph()
        graph_batch = batch.with_tensors(torch.clone)
        with torch.cuda.graph(graph, self._pool, self._stream):
            loss = update(graph_batch)
        return _Captured(graph, list(graph_batch.tensors().values()), loss)
