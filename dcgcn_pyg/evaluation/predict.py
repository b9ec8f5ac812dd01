"""A model's answers to a table of questions."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.loader import Loader


def batches_by_image(batcher: Batcher, size: int) -> list[np.ndarray]:
    """Batches of at most `size` rows. The questions about an image share its work, so they stay together."""
    order = batcher.image_of_row.argsort(kind="stable")
    image_starts = np.diff(batcher.image_of_row[order], prepend=-1, append=-1).nonzero()[0]
    batches, start = [], 0
    while start < len(order):
        last_whole = image_starts[image_starts.searchsorted(start + size, "right") - 1]
        end = last_whole if last_whole > start else start + size
        batches.append(order[start:end])
        start = end
    return batches


@torch.no_grad()
def answer_logits(
    model: nn.Module, loader: Loader, batcher: Batcher, row_sets: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Each set of rows, and its logits `[rows, answers]`. In float32, whatever training used."""
    model.eval()
    for rows, batch in zip(row_sets, loader.batches(batcher, row_sets), strict=True):
        yield rows, model(batch)


def best_answers(
    model: nn.Module, loader: Loader, batcher: Batcher, row_sets: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Each set of rows, and the ids of its answers `[rows]`."""
    for rows, logits in answer_logits(model, loader, batcher, row_sets):
        yield rows, logits.argmax(dim=1).cpu()
