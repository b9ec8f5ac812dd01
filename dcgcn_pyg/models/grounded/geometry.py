"""How boxes lie. A box is x1, y1, x2, y2, as shares of the image."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)
# As (rightwards, downwards). These are the answers that name a side.
SIDES = {
    "left": (-1, 0),
    "right": (1, 0),
    "top": (0, -1),
    "bottom": (0, 1),
    "above": (0, -1),
    "below": (0, 1),
}

OFFSET_STEEPNESS = 12  # Centres that are a sixth of the image apart are clearly on different sides.
GAP_FALLOFF = 8
ALIGNMENT_FALLOFF = 5
LEAST_AREA = 1e-5  # It keeps the shares finite for a box with no area.


class Placement(NamedTuple, Generic[Value]):
    """How a box lies to its reference."""

    rightwards: Value  # from -1 to 1
    downwards: Value
    nearness: Value  # 1 if they touch
    covered: Value  # the share of the box that the reference covers
    covering: Value  # the share of the reference that the box covers
    iou: Value
    larger: Value  # from -1 to 1
    same_column: Value  # 1 if their centres have the same x
    same_row: Value


class Shape(NamedTuple, Generic[Value]):
    """Where a box lies in the image, and how large it is."""

    x: Value  # its centre, from -1 to 1
    y: Value
    side_x: Value  # the same, but nearly -1 or 1 away from the middle
    side_y: Value
    width: Value
    height: Value
    log_area: Value


def placement(boxes: Tensor, references: Tensor) -> Tensor:
    """The values of `Placement` on the last axis, for boxes `[..., 4]` that broadcast together."""
    low, high = boxes.split(2, dim=-1)
    other_low, other_high = references.split(2, dim=-1)
    offset = (low + high - other_low - other_high) / 2
    gap = low.maximum(other_low) - high.minimum(other_high)  # negative where they overlap
    shared = (-gap).clamp(min=0).prod(dim=-1, keepdim=True)
    area = (high - low).prod(dim=-1, keepdim=True) + LEAST_AREA
    other_area = (other_high - other_low).prod(dim=-1, keepdim=True) + LEAST_AREA
    values = (
        (OFFSET_STEEPNESS * offset).tanh(),
        (-GAP_FALLOFF * gap.clamp(min=0).norm(dim=-1, keepdim=True)).exp(),
        shared / area,
        shared / other_area,
        shared / (area + other_area - shared),
        (area - other_area) / (area + other_area),
        (-ALIGNMENT_FALLOFF * offset.abs()).exp(),
    )
    return torch.cat(values, dim=-1)


def shape(boxes: Tensor) -> Tensor:
    """The values of `Shape` on the last axis, for boxes `[..., 4]`. Each is scaled to about -1 to 1."""
    centre = boxes[..., :2] + boxes[..., 2:] - 1
    sides = boxes[..., 2:] - boxes[..., :2]
    log_area = (sides.prod(dim=-1, keepdim=True) + 1e-4).log() / 4 + 1
    return torch.cat([centre, (4 * centre).tanh(), sides, log_area], dim=-1)
