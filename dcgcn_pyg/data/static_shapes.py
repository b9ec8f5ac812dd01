"""Padding batches to a few fixed shapes, which is what a CUDA graph can replay.

The padding is made of blank questions after the real ones, so that any model takes it as it takes a batch.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg.data.batch import StaticSizes, VQABatch

# Each shape is this many standard deviations above the mean batch, in every size at once.
DEVIATIONS = np.array([0.4, 0.9, 1.4, 1.9, 2.5, 3.3, 4.5, 8.0])


class Sizes(NamedTuple):
    words: int
    regions: int
    word_edges: int
    region_edges: int
    labels: int
    pairs: int
    matches: int

    @classmethod
    def of(cls, batch: VQABatch) -> "Sizes":
        lists = batch.word_edges, batch.region_edges, batch.labels, batch.region_pairs, batch.unknown_matches
        return cls(
            len(batch.tokens), len(batch.boxes), *(0 if each is None else each.size(-1) for each in lists)
        )


class StaticShapes:
    """At most 8 shapes for batches of up to `questions`, from some sampled batches of one size.

    A batch that fits none is left as it is. That takes one which is 8 deviations above the mean, or an image
    with twice the regions of any in the sample.
    """

    def __init__(self, sample: Iterable[VQABatch], questions: int, most_words: int) -> None:
        seen = np.array([(*Sizes.of(each), each.region_counts.max(), each.num_questions) for each in sample])
        sizes, scale = seen[:, :-2], questions / seen[:, -1].mean()
        spread = DEVIATIONS[:, None] * (sizes.std(axis=0) * scale**0.5 + sizes.any(axis=0))
        self._sizes = np.ceil(sizes.mean(axis=0) * scale + spread).astype(int) + 1
        self._most_regions = seen[:, -2].max() * (1 + (DEVIATIONS[-1] == DEVIATIONS))
        self._questions, self._most_words = questions + 1, most_words

    def padded(self, batch: VQABatch) -> VQABatch:
        """The batch is on the host, with a copy of its image for each question."""
        own, blanks = Sizes.of(batch), self._questions - batch.num_questions
        # A blank question needs a word and a region, and its edges need a pair.
        least = np.add(own, Sizes(blanks, blanks, 0, 0, 0, 1, 0))
        fits = (self._sizes >= least).all(axis=1) & (self._most_regions >= batch.region_counts.max())
        if not fits.any():
            return batch
        shape = fits.argmax()
        size = Sizes(*self._sizes[shape].tolist())
        word_counts, region_counts = (
            np.concatenate([counts, np.diff(np.arange(blanks + 1) * (rows - counts.sum()) // blanks)])
            for counts, rows in ((batch.word_counts, size.words), (batch.region_counts, size.regions))
        )
        words, regions = (own.words, size.words), (own.regions, size.regions)
        lists = {
            "word_edges": (size.word_edges, *words),
            "region_edges": (size.region_edges, *regions),
            "region_pairs": (size.pairs, *regions),
            "label_region": (size.labels, *regions),
        }
        rows = {
            "tokens": size.words,
            "word_edge_type": size.word_edges,
            "features": size.regions,
            "boxes": size.regions,
            "region_edge_type": size.region_edges,
            "region_edge_attr": size.region_edges,
            "labels": size.labels,
            "target": self._questions,
        }
        changes: dict = {name: _with_blank_rows(getattr(batch, name), *how) for name, how in lists.items()}
        changes |= {name: _filled(getattr(batch, name), count) for name, count in rows.items()}
        if batch.pair_of_edge is not None:
            halves = batch.pair_of_edge.view(2, own.region_edges)
            changes["pair_of_edge"] = _with_blank_rows(
                halves, size.region_edges, own.pairs, size.pairs
            ).flatten()
        if batch.unknown_matches is not None:
            ends = zip(batch.unknown_matches, (size.words, size.regions), strict=True)
            changes["unknown_matches"] = torch.stack(
                [_filled(own, size.matches, last - 1) for own, last in ends]
            )
        return replace(
            batch,
            **changes,
            unpadded=batch,
            image_sizes=_filled(batch.image_sizes, self._questions, 1),
            word_counts=word_counts,
            region_counts=region_counts,
            static=StaticSizes(
                torch.from_numpy(np.stack([word_counts, region_counts])),
                torch.arange(self._questions) < batch.num_questions,
                self._most_words,
                int(self._most_regions[shape]),
            ),
        )


def _filled(rows: Tensor | None, count: int, value: int = 0) -> Tensor:
    if rows is None:
        return None  # type: ignore[return-value]
    return torch.cat([rows, rows.new_full((count - len(rows), *rows.shape[1:]), value)])


def _with_blank_rows(index: Tensor | None, count: int, first: int, end: int) -> Tensor:
    """`[..., n]` to `[..., count]`. The new entries name rows from `first` to `end`, evenly and in order."""
    if index is None:
        return None  # type: ignore[return-value]
    more = count - index.size(-1)
    blank = first + torch.arange(more) * (end - first) // max(more, 1)
    return torch.cat([index, blank.expand(*index.shape[:-1], more)], dim=-1)
