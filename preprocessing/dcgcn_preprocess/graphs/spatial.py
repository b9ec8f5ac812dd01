"""How two boxes lie to each other, and the English words that ask for a direction."""

import math

import torch
from torch import Tensor

SPATIAL_CLASSES, SPATIAL_FEATURES = 11, 9
# As (right, down) in the picture.
DIRECTIONS = {
    **dict.fromkeys(("left", "leftmost"), (-1, 0)),
    **dict.fromkeys(("right", "rightmost"), (1, 0)),
    **dict.fromkeys(("top", "above", "over", "upper"), (0, -1)),
    **dict.fromkeys(("bottom", "below", "under", "beneath", "underneath", "lower"), (0, 1)),
}
# These name a place, a property or the picture itself, and no thing in it.
_FRAME_WORDS = """
    side part front photo photograph picture image scene you there what which who where how many is are see
    color colour colors colours shape size material kind type name piece item object objects thing things
"""
FRAME_WORDS = frozenset([*DIRECTIONS, *_FRAME_WORDS.split()])


def spatial_classes(source: Tensor, target: Tensor) -> Tensor:
    """The 11 classes of Yao et al. (2018), as ids `[...]`, for boxes `[..., 4]` that broadcast together.

    0: the source contains the target. 1: the target contains the source. 2: IoU is at least a half. 3 to 10:
    the direction from the source's centre to the target's, clockwise in the picture from the right.
    """
    (low_i, high_i), (low_j, high_j) = source.split(2, dim=-1), target.split(2, dim=-1)
    shared = (high_i.minimum(high_j) - low_i.maximum(low_j)).clamp(min=0).prod(dim=-1)
    union = (high_i - low_i).prod(dim=-1) + (high_j - low_j).prod(dim=-1) - shared
    widest = torch.float32 if source.is_mps else torch.float64
    right, down = (low_j + high_j - low_i - high_i).to(widest).unbind(dim=-1)
    classes = 3 + (torch.atan2(down, right) / (math.pi / 4)).floor().long() % 8
    classes = classes.masked_fill((2 * shared >= union) & (shared > 0), 2)
    classes = classes.masked_fill(((low_j <= low_i) & (high_i <= high_j)).all(dim=-1), 1)
    return classes.masked_fill(((low_i <= low_j) & (high_j <= high_i)).all(dim=-1), 0)


def spatial_features(boxes: Tensor, references: Tensor) -> Tensor:
    """`[..., SPATIAL_FEATURES]` for fractional boxes `[..., 4]` that broadcast together.

    How far a box is to the right of its reference and below it (-1 to 1), how near their edges are,
    how much of each is covered, their IoU, which is larger, and how well they line up in x and in y.
    """
    (low, high), (other_low, other_high) = boxes.split(2, dim=-1), references.split(2, dim=-1)
    offset, gap = (low + high - other_low - other_high) / 2, low.maximum(other_low) - high.minimum(other_high)
    area, other_area, shared = (
        sides.prod(dim=-1, keepdim=True)
        for sides in (high - low, other_high - other_low, (-gap).clamp(min=0))
    )
    area, other_area = area + 1e-5, other_area + 1e-5
    features = (
        (12 * offset).tanh(),
        (-8 * gap.clamp(min=0).norm(dim=-1, keepdim=True)).exp(),
        shared / area,
        shared / other_area,
        shared / (area + other_area - shared),
        (area - other_area) / (area + other_area),
        (-5 * offset.abs()).exp(),
    )
    return torch.cat(features, dim=-1)


def relation_name(box: Tensor, reference: Tensor, axis: int | None = None) -> str:
    """Such as "left of", for two fractional boxes `[4]`. `axis` is 0 or 1 to ask along x or y."""
    right, down, _, inside, covering, overlap, *_ = spatial_features(box, reference).tolist()
    if axis is None:
        if overlap > 0.5 or max(inside, covering) > 0.9:
            return "overlaps" if overlap > 0.5 else "within" if inside > covering else "around"
        axis = int(abs(down) > abs(right))
    return (("left of", "right of"), ("above", "below"))[axis][(right, down)[axis] > 0]
