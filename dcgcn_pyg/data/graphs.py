"""A batch's image graph: one of ours, or one that a researcher registered."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.plugins import Part, Registry

# Ours work on a whole batch at once. It arrives with the cache's edges, between boxes that overlap.
_BUILT_IN: dict[str, Callable[[VQABatch], Tensor | None]] = {
    "pruned": lambda batch: batch.region_edges,
    "complete": lambda batch: batch.images.complete_edges(),
    "none": lambda batch: None,
}
GRAPHS = Registry("graph", *_BUILT_IN)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.uint8)


def register_graph(name: str) -> Callable[[Part], Part]:
    """Make a function the image graph of `--set image_graph=NAME`.

    It takes one image's `boxes` `[n, 4]` in pixels and its `image_size` (width, height). It returns a `Data`
    with `edge_index` `[2, E]`, and maybe `edge_attr` `[E]` or `[E, k]` and `edge_type` `[E]`.
    """
    return GRAPHS.register(name)


def require_graph(name: str) -> None:
    if name not in _BUILT_IN:
        _ = GRAPHS[name]


def with_image_graph(batch: VQABatch, name: str) -> VQABatch:
    if name in _BUILT_IN:
        return replace(batch, region_edges=_BUILT_IN[name](batch))
    build, place, device = GRAPHS[name], f"graph {name!r}", batch.boxes.device
    images = zip(
        batch.boxes.cpu().split(batch.region_counts.tolist()), batch.image_sizes.tolist(), strict=True
    )
    graphs = [_checked(build(boxes.clone(), tuple(size)), len(boxes), place) for boxes, size in images]
    edges = torch.cat(
        [graph[0] + int(start) for graph, start in zip(graphs, batch.images.starts, strict=True)], 1
    )
    order = edges[1].argsort(stable=True)

    # An image without edges need not say what its edges would carry.
    telling = [graph for graph in graphs if graph[0].numel()] or graphs[:1]
    joined = []
    for column, key in enumerate(("edge_attr", "edge_type"), 1):
        values = [graph[column] for graph in telling]
        if len({None if value is None else value.shape[1:] for value in values}) > 1:
            raise InputError(place, f"{key} differs in width between images", "Give it for all or for none.")
        joined.append(None if values[0] is None else torch.cat(values)[order].to(device))
    return replace(
        batch, region_edges=edges[:, order].to(device), region_edge_attr=joined[0], region_edge_type=joined[1]
    )


def _checked(graph: Any, regions: int, place: str) -> tuple[Any, Any, Any]:
    """Its int64 `edge_index`, float32 `edge_attr` `[E, k]` and int64 `edge_type`."""
    edges: Any
    edges, attr, types = (getattr(graph, key, None) for key in ("edge_index", "edge_attr", "edge_type"))
    if not _is_tensor(edges, (2,), 2, _INTEGERS):
        problem = (
            f"edge_index is {_described(edges)}" if edges is not None else "its result has no edge_index"
        )
        raise InputError(place, problem, "Return Data(edge_index=...), with integers of shape [2, E].")
    lowest, highest = map(int, edges.aminmax()) if edges.numel() else (0, 0)
    if lowest < 0 or highest >= regions:
        problem = f"edge_index holds {lowest if lowest < 0 else highest}, out of range for {regions} boxes"
        raise InputError(place, problem, "Number an image's boxes from 0.")
    count = edges.size(1)
    if types is not None and not _is_tensor(types, (1,), count, _INTEGERS):
        raise InputError(
            place, f"edge_type is {_described(types)}", f"Give an integer for each of {count} edges."
        )
    if attr is not None:
        if not _is_tensor(attr, (1, 2), count):
            raise InputError(
                place, f"edge_attr is {_described(attr)}", f"Give a row for each of {count} edges."
            )
        attr = (attr[:, None] if attr.dim() == 1 else attr).detach().float()
        if not attr.isfinite().all():
            raise InputError(
                place, "edge_attr holds NaN or infinity", "Allow for boxes of no width or height."
            )
    return edges.long(), attr, None if types is None else types.long()


def _is_tensor(
    value: object, dims: tuple[int, ...], length: int, dtypes: tuple[torch.dtype, ...] = ()
) -> bool:
    return (
        isinstance(value, Tensor)
        and value.dim() in dims
        and len(value) == length
        and (not dtypes or value.dtype in dtypes)
    )


def _described(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
