"""Rows of many samples, packed end to end. Only attention ever sees them padded."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

SAMPLES_PER_CPU_GROUP = 16


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def row_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


def similar_lengths(counts: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """Groups of samples to pad together. A CPU pays for padding, while a GPU pays more for extra launches."""
    if device.type != "cpu" or counts.min() == counts.max():
        return [np.arange(len(counts))]
    return np.array_split(counts.argsort(kind="stable"), max(1, len(counts) // SAMPLES_PER_CPU_GROUP))


class Layout:
    """Which of `R` packed rows belong to which sample. Built on the host, from each sample's row count."""

    def __init__(self, counts: np.ndarray, device: torch.device, groups: Sequence[np.ndarray] | None = None):
        self.counts, self.starts = counts, counts.cumsum() - counts
        self.groups = similar_lengths(counts, device) if groups is None else groups
        self.sample_of_row = to_device(np.arange(len(counts)).repeat(counts), device)

        row_of_slot, is_real = [], []
        for group in self.groups:
            positions, lengths = np.arange(counts[group].max()), counts[group, None]
            # A padding slot repeats the sample's last row, and is masked.
            row_of_slot.append(self.starts[group, None] + np.minimum(positions, lengths - 1))
            is_real.append(positions < lengths)
        self._shapes = [rows.shape for rows in row_of_slot]
        self.masks = [None if real.all() else to_device(real[:, None, None], device) for real in is_real]

        rows, real = np.concatenate(row_of_slot, axis=None), np.concatenate(is_real, axis=None)
        self._in_order = np.array_equal(rows, np.arange(counts.sum()))
        self._row_of_slot = to_device(rows, device)
        self._slot_of_row = to_device(real.nonzero()[0][rows[real].argsort()], device)

    def pad(self, x: Tensor) -> list[Tensor]:
        """`[R, C]` to `[samples, longest, C]` for each group."""
        slots = x if self._in_order else x.index_select(0, self._row_of_slot)
        parts = (
            slots.split([samples * longest for samples, longest in self._shapes])
            if self._shapes[1:]
            else [slots]
        )
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def zero_pad(self, x: Tensor) -> list[Tensor]:
        """As `pad`, for a use that has no mask."""
        parts = zip(self.pad(x), self.masks, strict=True)
        return [part if mask is None else part * mask[:, 0].mT for part, mask in parts]

    def complete_edges(self) -> Tensor:
        """`[2, E]` between all pairs of different rows within a sample, sorted by target."""
        sizes = self.counts.repeat(self.counts)
        sources = row_ranges(self.starts.repeat(self.counts), sizes)
        edges = np.stack([sources, np.arange(len(sizes)).repeat(sizes)])
        return to_device(edges.compress(edges[0] != edges[1], axis=1), self.sample_of_row.device)

    def pack(self, padded: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad`."""
        slots = torch.cat([part.flatten(0, 1) for part in padded]) if padded[1:] else padded[0].flatten(0, 1)
        return slots if self._in_order else slots.index_select(0, self._slot_of_row)


def attend(
    query: Tensor, key: Tensor, value: Tensor, queries: Layout, keys: Layout, heads: int = 1
) -> Tensor:
    """Scaled dot-product attention within each sample, from and to packed rows. The layouts share groups."""
    results = []
    for *parts, mask in zip(queries.pad(query), keys.pad(key), keys.pad(value), keys.masks, strict=True):
        q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
        results.append(scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
    return queries.pack(results)


class Layouts:
    """A batch's words, its images, and its regions once each question has a copy of its image's."""

    def __init__(
        self,
        word_counts: np.ndarray,
        region_counts: np.ndarray,
        image_of: np.ndarray | None,
        device: torch.device,
    ) -> None:
        self.images = self.regions = Layout(region_counts, device)
        self._copies = None
        if image_of is not None:
            self.regions = Layout(region_counts[image_of], device)
            self._copies = to_device(row_ranges(self.images.starts[image_of], self.regions.counts), device)
        self.words = Layout(word_counts, device)
        self.words_by_regions = Layout(word_counts, device, self.regions.groups)

    def for_each_question(self, regions: Tensor) -> Tensor:
        """From the `images` layout to the `regions` layout."""
        return regions if self._copies is None else regions.index_select(0, self._copies)
