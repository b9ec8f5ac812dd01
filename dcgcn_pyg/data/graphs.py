"""A batch's image graph: one of ours, or one that a researcher registered."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part, Registry
from dcgcn_preprocess.graphs.spatial import spatial_classes
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, Edges, VQABatch
from dcgcn_pyg.data.size_groups import SceneSizes, size_groups
from dcgcn_pyg.nn.layout import Layout, row_ranges, to_device

RELATIONS = "relations"
SPATIAL = "spatial"
NEAREST = 15  # neighbours of a region in the spatial graph
PAIR_BYTES = 16  # two regions' distance, its sorted copy, and its place in the order


def _relations(batch: VQABatch) -> Edges:
    edges, types, attr = batch.relations or (None, None, None)
    if edges is None or types is None:
        return Edges(batch.tokens.new_empty(2, 0), batch.tokens[:0])
    order = to_device(edges[1].cpu().numpy().argsort(kind="stable"), edges.device)
    return Edges(edges[:, order], types[order], None if attr is None else attr[order])


def _spatial(batch: VQABatch) -> Edges:
    """Each region hears from its nearest neighbours. An edge's type is how the two boxes lie."""
    layout, boxes = batch.images, batch.boxes
    nearest = _nearest(boxes[:, :2] + boxes[:, 2:], layout)
    degrees = np.minimum(layout.counts - 1, NEAREST).repeat(layout.counts)
    targets, ranks = (
        to_device(each, boxes.device) for each in (np.arange(NEAREST) < degrees[:, None]).nonzero()
    )
    sources = nearest[targets, ranks] + to_device(layout.starts.repeat(layout.counts), boxes.device)[targets]
    return Edges(torch.stack([sources, targets]), spatial_classes(boxes[sources], boxes[targets]))


def _nearest(centres: Tensor, layout: Layout) -> Tensor:
    """`[R, NEAREST]`: each region's neighbours, as places in its image. Images are padded in groups."""
    nearest = centres.new_zeros(len(centres), NEAREST, dtype=torch.int64)
    none = np.zeros_like(layout.counts)
    sizes = SceneSizes(layout.counts, none, none, none)
    for images, _ in size_groups(sizes, lambda regions, *_: PAIR_BYTES * regions**2):
        group = Layout(layout.counts[images], centres.device, "regions")
        rows = to_device(row_ranges(layout.starts[images], group.counts), centres.device)
        padded, is_real = group.pad(centres[rows])
        distances = torch.cdist(padded, padded, compute_mode="donot_use_mm_for_euclid_dist")
        distances.masked_fill_(~is_real[:, None], torch.inf).diagonal(dim1=1, dim2=2).fill_(torch.inf)
        found = group.pack(distances.argsort(dim=2, stable=True)[..., :NEAREST])
        nearest[rows, : found.size(1)] = found
    return nearest


# Ours work on a whole batch at once. The batch arrives with the cache's edges, which join overlapping boxes.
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

    The function names the inputs that it needs, from these:
        - `boxes`: `[n, 4]` as x1, y1, x2, y2 in pixels;
        - `image_size`: the width and height;
        - `features`: `[n, width]` in float32, as they are stored;
        - `labels`: for each region, a tuple of its name and attributes, which is empty if it has none;
        - `words`: the question's words. Only with these is it called for each question instead of each image.

    Its other keywords are settings, as in `--set graph.neighbours=3`. It returns a `Data` with `edge_index`
    `[2, E]`, and optionally `edge_attr` `[E]` or `[E, k]` and `edge_type` `[E]`.
    """
    return GRAPHS.register(name)


def _per_image(rows: Iterable[Any], counts: np.ndarray) -> list[list[Any]]:
    remaining = iter(rows)
    return [list(islice(remaining, count)) for count in counts.tolist()]


def _copies_per_image(rows: Tensor, batch: VQABatch) -> tuple[Tensor, ...]:
    """They are copies, since a function may change its arguments."""
    return rows.to("cpu", torch.float32, copy=True).split(batch.region_counts.tolist())


def _labels(batch: VQABatch) -> list[tuple[str, ...]]:
    if not (scenes := batch.scenes):
        return [()] * len(batch.boxes)
    texts = (scenes.texts[label] for label in scenes.labels.tolist())
    return [tuple(filter(None, own)) for own in _per_image(texts, scenes.label_counts)]


# What a registered function can ask for. Each gives a value for every image of a batch.
_INPUTS: dict[str, Callable[[VQABatch], Iterable[Any]]] = {
    "boxes": lambda batch: _copies_per_image(batch.boxes, batch),
    "image_size": lambda batch: map(tuple, batch.image_sizes.tolist()),
    "features": lambda batch: _copies_per_image(batch.features, batch),
    "labels": lambda batch: _per_image(_labels(batch), batch.region_counts),
    "words": lambda batch: _per_image(batch.word_texts, batch.word_counts),
}


class _Signature(NamedTuple):
    by_position: list[str]  # inputs
    by_name: list[str]  # inputs
    keywords: list[inspect.Parameter]  # settings


@cache
def _signature(build: Callable[..., Any]) -> _Signature:
    """The first two parameters may have any names. They then stand for `boxes` and `image_size`."""
    try:
        parameters = inspect.signature(build, eval_str=True).parameters.values()
    except NameError:  # An annotation names what only a type checker imports.
        parameters = inspect.signature(build).parameters.values()
    first_two = ["boxes", "image_size"]
    found = _Signature([], [], [])
    for position, each in enumerate(parameters):
        is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        if each.name in _INPUTS:
            is_in_order = is_positional and len(found.by_position) == position
            (found.by_position if is_in_order else found.by_name).append(each.name)
        elif each.kind is each.VAR_POSITIONAL:
            found.by_position.extend(first_two[position:])
        elif is_positional and each.default is each.empty and position < len(first_two):
            found.by_position.append(first_two[position])
        elif each.kind is not each.VAR_KEYWORD:
            found.keywords.append(each)
    return found


def graph_keywords(name: str) -> list[inspect.Parameter]:
    """The parameters of a graph's function that are settings."""
    return [] if name in _BUILT_IN else _signature(GRAPHS[name]).keywords


def require_graph(name: str, settings: Mapping[str, Any]) -> None:
    for key in settings.keys() - {each.name for each in graph_keywords(name)}:
        problem = f"has no setting {key}, which the run was trained with"
        raise InputError(f"graph {name!r}", problem, "Use the version of its code that trained the run.")


def asks_for_words(name: str) -> bool:
    if name in _BUILT_IN:
        return False
    signature = _signature(GRAPHS[name])
    return "words" in signature.by_position + signature.by_name


def with_image_graph(batch: VQABatch, name: str, settings: Mapping[str, Any] | None = None) -> VQABatch:
    batch = batch.without_empty_images()
    edges = _BUILT_IN[name](batch) if name in _BUILT_IN else _registered(batch, name, settings or {})
    return replace(
        batch,
        image_graph=name,
        region_edges=edges.edge_index,
        region_edge_type=edges.edge_type,
        region_edge_attr=edges.edge_attr,
        relations=batch.relations if name == DEFAULT_GRAPH else None,
    )


def _registered(batch: VQABatch, name: str, settings: Mapping[str, Any]) -> Edges:
    """Calls the function for each image, and joins the results."""
    build = GRAPHS[name]
    place = f"graph {name!r}"
    device = batch.boxes.device
    by_position, by_name, _ = _signature(build)
    inputs = {key: list(_INPUTS[key](batch)) for key in by_position + by_name}
    graphs = []
    for image, regions in enumerate(batch.region_counts.tolist()):
        arguments = [inputs[key][image] for key in by_position]
        keywords = {key: inputs[key][image] for key in by_name}
        graphs.append(_checked(build(*arguments, **keywords, **settings), regions, place))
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
