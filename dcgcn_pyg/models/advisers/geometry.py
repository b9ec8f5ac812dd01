"""How boxes lie. A box is x1, y1, x2, y2, as shares of the photo."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")
AXES = ("x", "y", "area", "width", "height")  # those of an `Order`
LEAST_SIDE = 0.003  # It keeps logs and shares finite.
LOG_SCALE = 1 / 8  # A side that is 1.5 times as long then leads by as much as a centre that is 5% further.
GAP_FALLOFF = 8
OFFSET_STEEPNESS = 12


class Pair(NamedTuple, Generic[Value]):
    """How a box lies to another. No value changes if the photo is mirrored."""

    touching: Value  # 1 if there is no gap between them
    gap: Value
    apart_x: Value  # their centres
    apart_y: Value
    same_column: Value  # the share of the narrower that the other spans
    same_row: Value
    covered: Value  # the share of the box that the other covers
    covering: Value
    iou: Value
    larger: Value  # from -1 to 1
    lower: Value  # by their centres, from -1 to 1
    stands_lower: Value  # by their bottom edges, which suggests that it is in front


SIGNED_BY_HEIGHT = [name in ("lower", "stands_lower") for name in Pair._fields]


def coordinates(boxes: Tensor) -> Tensor:
    """From `[..., 4]` to `[..., AXES]`. The photo's centre has an x and a y of 0."""
    centres = (boxes[..., :2] + boxes[..., 2:] - 1) / 2
    sides = LOG_SCALE * (boxes[..., 2:] - boxes[..., :2]).clamp(min=LEAST_SIDE).log()
    return torch.cat([centres, sides.mean(dim=-1, keepdim=True), sides], dim=-1)


def pairs(boxes: Tensor, others: Tensor) -> Pair[Tensor]:
    """For boxes `[..., 4]` that broadcast together."""
    left, top, right, bottom = boxes.unbind(dim=-1)
    other_left, other_top, other_right, other_bottom = others.unbind(dim=-1)
    width, height, other_width, other_height = (
        side.clamp(min=LEAST_SIDE)
        for side in (right - left, bottom - top, other_right - other_left, other_bottom - other_top)
    )
    # These are negative where there is a gap.
    shared_x = right.minimum(other_right) - left.maximum(other_left)
    shared_y = bottom.minimum(other_bottom) - top.maximum(other_top)
    gap = shared_x.clamp(max=0).hypot(shared_y.clamp(max=0))
    shared_x, shared_y = shared_x.clamp(min=0), shared_y.clamp(min=0)
    shared, area, other_area = shared_x * shared_y, width * height, other_width * other_height
    offset_y = (top + bottom - other_top - other_bottom) / 2
    return Pair(
        touching=(-GAP_FALLOFF * gap).exp(),
        gap=gap,
        apart_x=(left + right - other_left - other_right).abs() / 2,
        apart_y=offset_y.abs(),
        same_column=shared_x / width.minimum(other_width),
        same_row=shared_y / height.minimum(other_height),
        covered=shared / area,
        covering=shared / other_area,
        iou=shared / (area + other_area - shared),
        larger=(area - other_area) / (area + other_area),
        lower=(OFFSET_STEEPNESS * offset_y).tanh(),
        stands_lower=(OFFSET_STEEPNESS * (bottom - other_bottom)).tanh(),
    )


def overlaps(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """`[B, N, N]` each, for `[B, N, 4]`: how much of the row's box the column's covers, and their IoU."""
    left, top, right, bottom = (side[..., None] for side in boxes.unbind(dim=2))
    shared_x = (right.minimum(right.mT) - left.maximum(left.mT)).clamp(min=0)
    shared = shared_x * (bottom.minimum(bottom.mT) - top.maximum(top.mT)).clamp(min=0)
    area = ((right - left) * (bottom - top)).clamp(min=LEAST_SIDE**2)
    return shared / area, shared / (area + area.mT - shared)
