"""Operations on the rows of many samples, packed end to end. None of them makes the host wait for a GPU."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import PackedSequence
from torch_geometric.utils import softmax

from dcgcn_pyg.nn.padding import Padding
from dcgcn_pyg.nn.recorder import Side, current_recording, record_attention
from dcgcn_pyg.nn.tracing import is_inside_torch_func

SAMPLES_PER_CPU_GROUP = 16
# On a CPU, the backward pass over a packed sequence takes time quadratic in its length.
LONGEST_PACKED = 16
RECURRENT_GROUPS = 4  # A batch with a longer sample is padded instead, in at most this many groups.
# Not cuDNN's, which plans again for each new shape. Flash attention takes no mask.
_GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(device)
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a CUDA graph would replay this batch's indices for every batch")
    return tensor.pin_memory().to(device, non_blocking=True)


def row_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


class Layout:
    """Which of `R` packed rows belong to which sample. `batch.words` and `batch.regions` are layouts."""

    def __init__(self, counts: np.ndarray, device: torch.device, side: Side) -> None:
        self.counts, self.starts, self.device, self.side = counts, counts.cumsum() - counts, device, side
        self._paddings: dict[Side, Padding] = {}

    @cached_property
    def batch(self) -> Tensor:
        """`[R]`: each row's sample, as PyG's pooling takes it."""
        return to_device(np.arange(len(self.counts)).repeat(self.counts), self.device)

    @cached_property
    def positions(self) -> Tensor:
        """`[R]`: each row's place within its sample."""
        return to_device(row_ranges(np.zeros_like(self.counts), self.counts), self.device)

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`[R, C]` to `[samples, longest, C]` padded with zeros, and a mask `[samples, longest]`."""
        (padded,), (mask,) = self._whole.zero_pad(x), self._whole.masks
        return padded, padded.new_ones(padded.shape[:2], dtype=torch.bool) if mask is None else mask

    def pack(self, padded: Tensor) -> Tensor:
        """`[samples, longest, C]` back to `[R, C]`."""
        return self._whole.pack([padded])

    def pool(self, x: Tensor, scores: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each sample's mean `[samples, C]` of rows `[R, C]`, and the weights `[R, 1]` that it used.

        The weights are the softmax of `scores` `[R, 1]` within the sample. Without scores they are equal.
        """
        scores = x.new_zeros(len(x), 1) if scores is None else scores.view(len(x), 1)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        weights = softmax(scores, self.batch, num_nodes=len(self.counts))
        weighted = x * weights
        return weighted.new_zeros(len(self.counts), x.size(1)).index_add_(0, self.batch, weighted), weights

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, over: "Layout", heads: int = 1, record: str = ""
    ) -> Tensor:
        """Scaled dot-product attention within each sample, from this layout's rows to those of `over`.

        `query` is `[R, C]`, `key` and `value` have the rows of `over`, and the result is `[R, C]`.
        `record` is the name under which an explanation shows the weights.
        """
        queries, keys = self.paddings_with(over)
        results = []
        groups = queries.pad(query), keys.pad(key), keys.pad(value), keys.biases(key.dtype)
        for *parts, bias in zip(*groups, strict=True):
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            with sdpa_kernel(_GPU_ATTENTION) if q.is_cuda else nullcontext():
                results.append(scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))
            if record and current_recording():
                # The fused call keeps its weights to itself. One question has no padding to mask.
                weights = (q @ k.mT / q.size(3) ** 0.5).softmax(dim=3)
                record_attention(record, weights, over.side, rows=self.side)
        return queries.pack(results)

    def recur(self, rnn: nn.RNNBase, x: Tensor) -> Tensor:
        """Run an LSTM or a GRU over each sample's rows `[R, C]`. Returns each row's output."""
        if x.is_cpu and is_inside_torch_func():  # It cannot take a `PackedSequence`.
            return _recur_padded(rnn, x, self._by_exact_length)
        if x.is_cpu and self.counts.max() > LONGEST_PACKED and not rnn.bidirectional:
            return _recur_padded(rnn, x, self._by_length)
        longest_first = (-self.counts).argsort(kind="stable")
        steps = np.arange(self.counts.max())[:, None]
        running = steps < self.counts[longest_first]
        by_step = (self.starts[longest_first] + steps)[running]
        rows = x.to(next(rnn.parameters()).dtype).index_select(0, to_device(by_step, x.device))
        with _in_its_own_precision(x):
            states = rnn(PackedSequence(rows, torch.from_numpy(running.sum(axis=1))))[0].data
        return states.index_select(0, to_device(by_step.argsort(), x.device))

    def neighbours(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For rows `[R, C]`: the row before each and the row after it, with zeros past a sample's ends."""
        has_previous = (self.positions > 0)[:, None]
        return x.roll(1, 0) * has_previous, (x * has_previous).roll(-1, 0)

    def reverse(self, x: Tensor) -> Tensor:
        """`[R, C]`, with each sample's rows in the opposite order."""
        rows = (2 * self.starts + self.counts - 1).repeat(self.counts) - np.arange(len(x))
        return x.index_select(0, to_device(rows, x.device))

    def last(self, x: Tensor) -> Tensor:
        """Each sample's last row: `[R, C]` to `[samples, C]`."""
        return x.index_select(0, to_device(self.starts + self.counts - 1, x.device))

    def complete_edges(self) -> Tensor:
        """`[2, E]` between all pairs of different rows within a sample, sorted by target."""
        sizes = self.counts.repeat(self.counts)
        sources = row_ranges(self.starts.repeat(self.counts), sizes)
        edges = np.stack([sources, np.arange(len(sizes)).repeat(sizes)])
        return to_device(edges.compress(edges[0] != edges[1], axis=1), self.device)

    def paddings_with(self, other: "Layout") -> tuple[Padding, Padding]:
        """This layout's and the other's, in the same groups. Regions vary more, so they decide the groups."""
        leader = self if self.side == "regions" else other
        for layout in (self, other):
            if leader.side not in layout._paddings:
                layout._paddings[leader.side] = layout._padding(leader._similar_lengths)
        return self._paddings[leader.side], other._paddings[leader.side]

    @cached_property
    def _whole(self) -> Padding:
        return self._padding([np.arange(len(self.counts))])

    @cached_property
    def _by_length(self) -> Padding:
        groups = min(RECURRENT_GROUPS, math.ceil(len(self.counts) / SAMPLES_PER_CPU_GROUP))
        return self._padding(np.array_split(self.counts.argsort(kind="stable"), groups))

    @cached_property
    def _by_exact_length(self) -> Padding:
        """A group for each length. Nothing is padded, so it also suits a bidirectional layer."""
        return self._padding([np.flatnonzero(self.counts == length) for length in np.unique(self.counts)])

    @cached_property
    def _similar_lengths(self) -> list[np.ndarray]:
        """Groups of samples to pad together. A CPU pays for padding, and a GPU pays more for launches."""
        counts = self.counts
        if self.device.type != "cpu" or counts.min() == counts.max():
            return [np.arange(len(counts))]
        return np.array_split(counts.argsort(kind="stable"), max(1, len(counts) // SAMPLES_PER_CPU_GROUP))

    def _padding(self, groups: Sequence[np.ndarray]) -> Padding:
        row_of_slot, is_real = [], []
        for group in groups:
            positions, lengths = np.arange(self.counts[group].max()), self.counts[group, None]
            row_of_slot.append(self.starts[group, None] + np.minimum(positions, lengths - 1))
            is_real.append(positions < lengths)
        shapes = [rows.shape for rows in row_of_slot]
        masks = [None if real.all() else to_device(real, self.device) for real in is_real]
        rows, real = np.concatenate(row_of_slot, axis=None), np.concatenate(is_real, axis=None)
        if np.array_equal(rows, np.arange(self.counts.sum())):
            return Padding(shapes, masks, None, None)
        slots = real.nonzero()[0][rows[real].argsort()]
        return Padding(shapes, masks, to_device(rows, self.device), to_device(slots, self.device))


class StaticLayout(Layout):
    """A layout whose indices are worked out on the device, with shapes that do not depend on the samples.

    Only a blank sample may have more than `longest` rows. Its further rows share its last slot.
    """

    def __init__(self, counts: np.ndarray, on_device: Tensor, longest: int, side: Side) -> None:
        super().__init__(counts, on_device.device, side)
        self._counts, self._starts, self._longest = on_device, on_device.cumsum(0) - on_device, longest
        self._rows = torch.arange(int(counts.sum()), device=self.device)

    @cached_property
    def batch(self) -> Tensor:
        return torch.repeat_interleave(self._counts, output_size=len(self._rows))

    @cached_property
    def positions(self) -> Tensor:
        return (self._rows - self._starts[self.batch]).clamp(max=self._longest - 1)

    def recur(self, rnn: nn.RNNBase, x: Tensor) -> Tensor:
        return super().recur(rnn, x) if rnn.bidirectional else _recur_padded(rnn, x, self._whole)

    def reverse(self, x: Tensor) -> Tensor:
        return x.index_select(0, (2 * self._starts + self._counts - 1)[self.batch] - self._rows)

    def last(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._starts + self._counts - 1)

    def paddings_with(self, other: Layout) -> tuple[Padding, Padding]:
        return self._whole, other._whole

    @cached_property
    def _whole(self) -> Padding:
        places, counts = torch.arange(self._longest, device=self.device), self._counts[:, None]
        rows = self._starts[:, None] + places.minimum(counts - 1)
        return Padding(
            [rows.shape], [places < counts], rows.flatten(), self.batch * self._longest + self.positions
        )


def _recur_padded(rnn: nn.RNNBase, x: Tensor, padding: Padding) -> Tensor:
    def through(part: Tensor) -> Tensor:
        by_step = part.transpose(0, 1)
        if part.is_cpu:
            return rnn(part)[0] if rnn.batch_first else rnn(by_step)[0].transpose(0, 1)
        # The same call into cuDNN as without padding.
        steps = PackedSequence(by_step.flatten(0, 1), torch.full((len(by_step),), len(part)))
        return rnn(steps)[0].data.unflatten(0, by_step.shape[:2]).transpose(0, 1)

    with _in_its_own_precision(x):
        return padding.pack(list(map(through, padding.pad(x.to(next(rnn.parameters()).dtype)))))


def _in_its_own_precision(x: Tensor) -> torch.autocast:
    """For a recurrent layer. Under any autocast, cuDNN takes float16, whose small gradients bfloat16 training
    does not scale up. oneDNN takes bfloat16, even on a CPU without it.
    """
    return torch.autocast(x.device.type, enabled=False)
