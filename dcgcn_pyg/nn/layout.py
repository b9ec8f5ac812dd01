"""Operations on the rows of many samples, packed end to end. None of them makes the host wait for a GPU."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import PackedSequence
from torch_geometric.utils import softmax

from dcgcn_pyg.nn.recorder import Side, current_recording, record_attention

SAMPLES_PER_CPU_GROUP = 16
# On a CPU, the backward pass over a packed sequence takes time quadratic in its length.
LONGEST_PACKED, RECURRENT_GROUPS = 16, 4


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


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
        return padded, padded.new_ones(padded.shape[:2], dtype=torch.bool) if mask is None else mask[:, 0, 0]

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
        for *parts, mask in zip(queries.pad(query), keys.pad(key), keys.pad(value), keys.masks, strict=True):
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            results.append(scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
            if record and current_recording():
                # The fused call keeps its weights to itself. One question has no padding to mask.
                weights = (q @ k.mT / q.size(3) ** 0.5).softmax(dim=3)
                record_attention(record, weights, over.side, rows=self.side)
        return queries.pack(results)

    def recur(self, rnn: nn.RNNBase, x: Tensor) -> Tensor:
        """Run an LSTM or a GRU over each sample's rows `[R, C]`. Returns each row's output."""
        x = x.to(next(rnn.parameters()).dtype)
        if x.is_cpu and self.counts.max() > LONGEST_PACKED and not rnn.bidirectional:
            padding = self._by_length
            with torch.autocast("cpu", enabled=False):
                if rnn.batch_first:
                    return padding.pack([rnn(part)[0] for part in padding.pad(x)])
                return padding.pack([rnn(part.transpose(0, 1))[0].transpose(0, 1) for part in padding.pad(x)])
        longest_first = (-self.counts).argsort(kind="stable")
        steps = np.arange(self.counts.max())[:, None]
        running = steps < self.counts[longest_first]
        by_step = (self.starts[longest_first] + steps)[running]
        rows = x.index_select(0, to_device(by_step, x.device))
        # Under autocast, torch gives questions of one length to oneDNN in bfloat16, even on a CPU without it.
        with torch.autocast("cpu", enabled=False):
            states = rnn(PackedSequence(rows, torch.from_numpy(running.sum(axis=1))))[0].data
        return states.index_select(0, to_device(by_step.argsort(), x.device))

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

    def paddings_with(self, other: "Layout") -> tuple["Padding", "Padding"]:
        """This layout's and the other's, in the same groups. Regions vary more, so they decide the groups."""
        leader = self if self.side == "regions" else other
        for layout in (self, other):
            if leader.side not in layout._paddings:
                layout._paddings[leader.side] = Padding(layout, leader._similar_lengths)
        return self._paddings[leader.side], other._paddings[leader.side]

    @cached_property
    def _whole(self) -> "Padding":
        return Padding(self, [np.arange(len(self.counts))])

    @cached_property
    def _by_length(self) -> "Padding":
        groups = min(RECURRENT_GROUPS, math.ceil(len(self.counts) / SAMPLES_PER_CPU_GROUP))
        return Padding(self, np.array_split(self.counts.argsort(kind="stable"), groups))

    @cached_property
    def _similar_lengths(self) -> list[np.ndarray]:
        """Groups of samples to pad together. A CPU pays for padding, and a GPU pays more for launches."""
        counts = self.counts
        if self.device.type != "cpu" or counts.min() == counts.max():
            return [np.arange(len(counts))]
        return np.array_split(counts.argsort(kind="stable"), max(1, len(counts) // SAMPLES_PER_CPU_GROUP))


class Padding:
    """A layout's rows as one padded tensor for each group of samples."""

    def __init__(self, layout: Layout, groups: Sequence[np.ndarray]) -> None:
        row_of_slot, is_real, device = [], [], layout.device
        for group in groups:
            positions, lengths = np.arange(layout.counts[group].max()), layout.counts[group, None]
            # A padding slot repeats the sample's last row, and is masked.
            row_of_slot.append(layout.starts[group, None] + np.minimum(positions, lengths - 1))
            is_real.append(positions < lengths)
        self._shapes = [rows.shape for rows in row_of_slot]
        self.masks = [None if real.all() else to_device(real[:, None, None], device) for real in is_real]

        rows, real = np.concatenate(row_of_slot, axis=None), np.concatenate(is_real, axis=None)
        self._in_order = np.array_equal(rows, np.arange(layout.counts.sum()))
        self._row_of_slot = to_device(rows, device)
        self._slot_of_row = to_device(real.nonzero()[0][rows[real].argsort()], device)

    def pad(self, x: Tensor) -> list[Tensor]:
        """`[R, C]` to `[samples, longest, C]` for each group."""
        slots = x if self._in_order else x.index_select(0, self._row_of_slot)
        sizes = [samples * longest for samples, longest in self._shapes]
        parts = slots.split(sizes) if sizes[1:] else [slots]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def zero_pad(self, x: Tensor) -> list[Tensor]:
        """As `pad`, for a use that has no mask."""
        return [
            part if mask is None else part * mask.view(*part.shape[:2], *[1] * (x.dim() - 1))
            for part, mask in zip(self.pad(x), self.masks, strict=True)
        ]

    def pack(self, padded: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad`."""
        slots = torch.cat([part.flatten(0, 1) for part in padded]) if padded[1:] else padded[0].flatten(0, 1)
        return slots if self._in_order else slots.index_select(0, self._slot_of_row)
