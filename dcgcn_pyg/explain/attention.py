"""A model's attention for one question, worked out afterwards from what its modules were given."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import singledispatch
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.butd import BUTD
from dcgcn_pyg.models.dcgcn import DCGCN
from dcgcn_pyg.models.hiecoatt import HieCoAtt
from dcgcn_pyg.nn.alignment import LiteralAlignment
from dcgcn_pyg.nn.coattention import ParallelCoAttention
from dcgcn_pyg.nn.conv import DCGCNConv

Side = Literal["words", "regions"]


class Attention(NamedTuple):
    """`weights[i, j]` is how much row i attends to column j, as the mean over heads.

    Where a whole side is summed up, `rows` is None and `weights` is `[columns]`. A graph layer also has its
    `edge_index` `[2, E]`, from columns to rows, and its weights are zero elsewhere.
    """

    part: Literal["graph", "alignment", "pooling", "coattention"]
    level: str
    rows: Side | None
    columns: Side
    weights: np.ndarray
    edge_index: np.ndarray | None = None


class _Call(NamedTuple):
    inputs: tuple[Any, ...]
    output: Any


Calls = dict[nn.Module, _Call]


def logits_and_attention(model: VQAModel, batch: VQABatch) -> tuple[Tensor, list[Attention]]:
    calls: Calls = {}

    def record(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[module] = _Call(inputs, output)

    # A hook inside a graph layer would take it off its kernel, and change the rounding.
    inner = {part for conv in _graph_layers(model) for part in conv.modules() if part is not conv}
    with ExitStack() as hooks:
        for module in set(model.modules()) - inner:
            hooks.enter_context(module.register_forward_hook(record))
        logits = model(batch)
    return logits, list(attention_of(model, calls))


@singledispatch
def attention_of(model: VQAModel, calls: Calls) -> Iterator[Attention]:
    """A model that registers nothing here is explained by its answers alone."""
    return iter(())


@attention_of.register
def _of_dcgcn(model: DCGCN, calls: Calls) -> Iterator[Attention]:
    sides: dict[Side, tuple[nn.Module, Any]] = {"words": (model.question_gcn, model.pool_words)}
    if not model.settings.question_only:
        sides["regions"] = model.image_gcn, model.pool_regions
    for side, (channel, _) in sides.items():
        for level, conv in enumerate(_graph_layers(channel), 1):
            out, (edges, alpha) = conv(*calls[conv].inputs, return_attention_weights=True)
            edges = edges.as_tensor()
            weights = alpha.new_zeros(len(out), len(out)).index_put_(
                (edges[1], edges[0]), alpha.mean(dim=1), accumulate=True
            )
            yield Attention("graph", str(level), side, side, _array(weights), _array(edges))

    pooled = {side: calls[pool.score].output[:, 0].softmax(dim=0) for side, (_, pool) in sides.items()}
    if isinstance(model.alignment, LiteralAlignment) and model.alignment.levels:
        for attention in _of_literal_alignment(model.alignment, calls):
            yield attention
        if "regions" in pooled:  # What is pooled has a row for each word: trace it back to the regions.
            pooled["regions"] = pooled["regions"].cpu() @ torch.from_numpy(attention.weights)
    elif not isinstance(model.alignment, LiteralAlignment):
        yield from _of_transformer_alignment(model.alignment, calls)
    for side, weights in pooled.items():
        yield Attention("pooling", "1", None, side, _array(weights))


def _of_literal_alignment(alignment: LiteralAlignment, calls: Calls) -> Iterator[Attention]:
    rows, regions, _ = calls[alignment].inputs
    for level in range(1, alignment.levels + 1):
        weights = _dot_product(rows, rows)
        rows = weights @ rows
        yield Attention("alignment", str(level), "words", "words", _array(weights))
    for level in range(1, 1 if regions is None else alignment.levels + 1):
        weights = _dot_product(rows, regions)
        rows = weights @ regions
        yield Attention("alignment", str(level), "words", "regions", _array(weights))


def _of_transformer_alignment(alignment: Any, calls: Calls) -> Iterator[Attention]:
    def of(block: Any, level: int, rows: Side, columns: Side) -> Attention:
        weights = _dot_product(calls[block.query].output, calls[block.key].output, block.heads)
        return Attention("alignment", str(level), rows, columns, _array(weights))

    for number, level in enumerate(alignment.word_levels, 1):
        yield of(level.among_words, number, "words", "words")
    for number, level in enumerate(alignment.region_levels, 1):
        yield of(level.among_regions, number, "regions", "regions")
        yield of(level.to_words, number, "regions", "words")


@attention_of.register
def _of_hiecoatt(model: HieCoAtt, calls: Calls) -> Iterator[Attention]:
    """Of the last round. A side that is not attended to is averaged."""
    sides: tuple[Side, Side] = "words", "regions"
    block: Any
    for level, block in model.coattention.items():
        if isinstance(block, ParallelCoAttention):
            scorers = [block.score_words, block.score_regions]
        else:
            scorers = [rounds[-1].score if rounds else None for rounds in (block.to_words, block.to_regions)]
        for side, scorer, rows in zip(sides, scorers, calls[block].inputs, strict=False):
            scores = torch.zeros_like(rows[:, 0]) if scorer is None else calls[scorer].output[:, 0]
            yield Attention("coattention", level, None, side, _array(scores.softmax(dim=0)))


@attention_of.register
def _of_butd(model: BUTD, calls: Calls) -> Iterator[Attention]:
    yield Attention("pooling", "1", None, "regions", _array(calls[model.score].output[:, 0].softmax(dim=0)))


def _graph_layers(module: nn.Module) -> list[DCGCNConv]:
    return [part for part in module.modules() if isinstance(part, DCGCNConv)]


def _dot_product(query: Tensor, key: Tensor, heads: int = 1) -> Tensor:
    query, key = (rows.unflatten(1, (heads, -1)).transpose(0, 1) for rows in (query, key))
    return (query @ key.mT / query.size(2) ** 0.5).softmax(dim=2).mean(dim=0)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
