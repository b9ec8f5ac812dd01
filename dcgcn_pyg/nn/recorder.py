"""How a model reports its attention. Nothing is kept unless an explanation has been asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Side = Literal["words", "regions"]


class Attention(NamedTuple):
    """One attention map of an explanation. It shows what the model weighted, which need not be why it
    answered as it did.

    Attributes:
        part: Which part of the model it comes from: a `graph` layer; the `alignment` of DC-GCN or MCAN; the
            final `pooling`; `coattention`; ReGAT's `relations`; BAN's `bilinear` maps and their mean,
            `glimpses`; a `step` of `guided`; or the `grounding`, `subject`, `reference` or `answer` of
            `grounded`.
        level: The layer or step, as `"1"`, `"2"` and so on. For `coattention` it is `word`, `phrase` or
            `question`.
        rows: What attends: `"words"` or `"regions"`. It is None where a whole side is pooled into one vector.
        columns: What is attended to: `"words"` or `"regions"`.
        weights: `weights[i, j]` is how much row i attends to column j, as the mean over heads. If `rows` is
            None, it is one vector.
        edge_index: A graph layer's edges `[2, E]`, from columns to rows. Its weights are zero elsewhere.
    """

    part: str
    level: str
    rows: Side | None
    columns: Side
    weights: np.ndarray
    edge_index: np.ndarray | None = None


class Recording(NamedTuple):
    sizes: dict[str, int]
    attention: list[Attention]


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(words: int, regions: int) -> Iterator[list[Attention]]:
    """Collects what a model records for one question, in this thread."""
    token = _current.set(started := Recording({"words": words, "regions": regions}, []))
    try:
        yield started.attention
    finally:
        _current.reset(token)


def current_recording() -> Recording | None:
    return None if torch.compiler.is_compiling() else _current.get()


def is_explaining() -> bool:
    """Whether `record_attention` keeps what it is given. Use this to skip work that only a figure needs."""
    return current_recording() is not None


def record_attention(
    part: str,
    weights: Tensor,
    over: Side,
    *,
    rows: Side | None = None,
    edge_index: Tensor | None = None,
    level: str | None = None,
) -> None:
    """Report attention weights, for `Predictor.explain` to draw. Elsewhere it does nothing.

    An explanation runs the model on one question, so the weights may be packed or padded.

    Args:
        part: A name for this kind of attention. The part `step` is drawn as a walk over the scene graph:
            for each `level`, record weights from 0 to 1 for the words, the regions and optionally the edges.
        weights: `[n]` or `[n, heads]` for pooling; `[..., rows, n]` with `rows`; `[E]` or `[E, heads]` with
            `edge_index`. Heads are averaged.
        over: What is attended to: `"words"` or `"regions"`.
        rows: What attends, if it is one of those too.
        edge_index: `[2, E]` from source to target, for a graph layer.
        level: Default: "1", "2" and so on, in the order of the calls.
    """
    if (current := current_recording()) is None:
        return
    rows = over if edge_index is not None else rows
    if wrong := {over, rows or over} - current.sizes.keys():
        raise ValueError(f"attention {part!r}: a side is 'words' or 'regions', not {wrong.pop()!r}")
    size, edges = current.sizes[over], None if edge_index is None else np.array(edge_index.tolist(), np.int64)
    values = weights.detach().to("cpu", torch.promote_types(weights.dtype, torch.float32)).numpy()
    if rows and edges is None:
        shape = [current.sizes[rows], size]
        fits = list(values.shape[-2:]) == shape
    else:
        shape = [size if edges is None else edges.shape[1]]
        fits = shape in ([values.size], list(values.shape[:1]))
    if not fits:
        raise ValueError(f"attention {part!r} has shape {list(values.shape)}, which does not fit {shape}")

    if edges is not None:
        mean = np.zeros((size, size), values.dtype)
        if values.size:
            np.add.at(mean, (edges[1], edges[0]), values.reshape(*shape, -1).mean(axis=1))
    else:
        mean = values.reshape(-1, *shape).mean(axis=0) if rows else values.reshape(size, -1).mean(axis=1)
    earlier = sum((one.part, one.rows, one.columns) == (part, rows, over) for one in current.attention)
    current.attention.append(Attention(part, level or str(earlier + 1), rows, over, mean, edges))
