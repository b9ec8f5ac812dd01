"""A batch's image graph: one of ours, or one that a researcher registered."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part, Registry
from dcgcn_preprocess.graphs.spatial import spatial_classes
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, Edges, VQABatch
from dcgcn_pyg.nn.layout import to_device

RELATIONS, SPATIAL = "relations", "spatial"
NEAREST = 15


def _relations(batch: VQABatch) -> Edges:
    edges, types, attr = batch.relations or (None, None, None)
    if edges is None or types is None:
        return Edges(batch.tokens.new_empty(2, 0), batch.tokens[:0])
    order = to_device(edges[1].cpu().numpy().argsort(kind="stable"), edges.device)
    return Edges(edges[:, order], types[order], None if attr is None else attr[order])


def _spatial(batch: VQABatch) -> Edges:
    """Each region hears from its nearest neighbours. An edge's type is how the two boxes lie."""
    layout, boxes = batch.images, batch.boxes
    centres, is_real = layout.pad(boxes[:, :2] + boxes[:, 2:])
    distances = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
    distances.masked_fill_(~is_real[:, None], torch.inf).diagonal(dim1=1, dim2=2).fill_(torch.inf)
    nearest = layout.pack(distances.argsort(dim=2, stable=True)[..., :NEAREST])
    degrees = np.minimum(layout.counts - 1, NEAREST).repeat(layout.counts)
    targets, ranks = (
        to_device(each, boxes.device) for each in (np.arange(NEAREST) < degrees[:, None]).nonzero()
    )
    sources = nearest[targets, ranks] + to_device(layout.starts.repeat(layout.counts), boxes.device)[targets]
    return Edges(torch.stack([sources, targets]), spatial_classes(boxes[sources], boxes[targets]))


# Ours work on a whole batch at once. It arrives with the cache's edges, between boxes that overlap.
_BUILT_IN: dict[str, Callable[[VQABatch], Edges]] = {
    "pruned": lambda batch: Edges(batch.region_edges),
    "complete": lambda batch: Edges(batch.images.complete_edges()),
    RELATIONS: _relations,
    SPATIAL: _spatial,
    "none": lambda batch: Edges(None),
}
GRAPHS = Registry("graph", *_BUILT_IN)


def register_graph(name: str) -> Callable[[Part], Part]:
    """Register a function that builds an image's graph, so that `--set image_graph=NAME` chooses it.

    The function takes one image's `boxes` `[n, 4]` in pixels and its `image_size` (width, height). It returns
    a `Data` with `edge_index` `[2, E]`, and optionally `edge_attr` `[E]` or `[E, k]` and `edge_type` `[E]`.
    If it has a parameter `words`, it is called for each question, and gets that question's words as a list.
    """
    return GRAPHS.register(name)


def require_graph(name: str) -> None:
    if name not in _BUILT_IN:
        _ = GRAPHS[name]


def asks_for_words(name: str) -> bool:
    return name not in _BUILT_IN and "words" in inspect.signature(GRAPHS[name]).parameters


def with_image_graph(batch: VQABatch, name: str) -> VQABatch:
    batch = batch.without_empty_images()
    edges, types, attr = _BUILT_IN[name](batch) if name in _BUILT_IN else _registered(batch, name)
    return replace(
        batch,
        image_graph=name,
        region_edges=edges,
        region_edge_type=types,
        region_edge_attr=attr,
        relations=batch.relations if name == DEFAULT_GRAPH else None,
    )


def _registered(batch: VQABatch, name: str) -> Edges:
    build, place, device = GRAPHS[name], f"graph {name!r}", batch.boxes.device
    each_image = batch.boxes.cpu().split(batch.region_counts.tolist())
    keywords: list[dict[str, list[str]]] = [{}] * len(each_image)
    if asks_for_words(name):
        words = iter(batch.word_texts)
        keywords = [{"words": list(islice(words, count))} for count in batch.word_counts.tolist()]
    graphs = [
        _checked(build(boxes.clone(), tuple(size), **own), len(boxes), place)
        for boxes, size, own in zip(each_image, batch.image_sizes.tolist(), keywords, strict=True)
    ]
    starts = batch.images.starts.tolist()
    edges = torch.cat([graph["edge_index"] + start for graph, start in zip(graphs, starts, strict=True)], 1)
    order = edges[1].argsort(stable=True)

    def joined(key: str) -> Tensor | None:
        # An image without edges need not say what its edges would carry.
        values = [graph[key] for graph in graphs if graph["edge_index"].numel()] or [graphs[0][key]]
        if len({None if value is None else value.shape[1:] for value in values}) > 1:
            raise InputError(place, f"{key} differs in width between images", "Give all images the same.")
        return None if values[0] is None else torch.cat(values)[order].to(device)

    return Edges(edges[:, order].to(device), joined("edge_type"), joined("edge_attr"))


def _checked(graph: Any, regions: int, place: str) -> dict[str, Any]:
    """Its int64 `edge_index`, float32 `edge_attr` `[E, k]` and int64 `edge_type`."""

    def field(key: str, dims: tuple[int, ...], length: int, dtype: torch.dtype, remedy: str) -> Any:
        if (value := getattr(graph, key, None)) is None:
            return None
        if not isinstance(value, Tensor):
            raise InputError(place, f"{key} is a {type(value).__name__}, not a tensor", remedy)
        is_rounded = dtype == torch.int64 and (value.is_floating_point() or value.dtype == torch.bool)
        if value.dim() not in dims or len(value) != length or is_rounded:
            raise InputError(place, f"{key} is {value.dtype} {list(value.shape)}", remedy)
        return value.detach().to(dtype)

    remedy = "Return Data(edge_index=...), with integers of shape [2, E]."
    if (edges := field("edge_index", (2,), 2, torch.int64, remedy)) is None:
        raise InputError(place, "its result has no edge_index", remedy)
    lowest, highest = map(int, edges.aminmax()) if edges.numel() else (0, 0)
    if lowest < 0 or highest >= regions:
        problem = f"edge_index holds {lowest if lowest < 0 else highest}, out of range for {regions} boxes"
        raise InputError(place, problem, "Number an image's boxes from 0.")
    count = edges.size(1)
    types = field("edge_type", (1,), count, torch.int64, f"Give an integer for each of the {count} edges.")
    attr = field("edge_attr", (1, 2), count, torch.float32, f"Give a row for each of the {count} edges.")
    if attr is not None and not attr.isfinite().all():
        raise InputError(place, "edge_attr holds NaN or infinity", "Allow for boxes of no width or height.")
    attr = attr[:, None] if attr is not None and attr.dim() == 1 else attr
    return {"edge_index": edges, "edge_attr": attr, "edge_type": types}
