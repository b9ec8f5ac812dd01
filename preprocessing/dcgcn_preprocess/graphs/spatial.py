"""How two boxes lie to each other, and the English words that ask for a direction."""

import math

import torch
from torch import Tensor

SPATIAL_CLASSES = 11
# As (right, down) in the picture.
DIRECTIONS = {
    **dict.fromkeys(("left", "leftmost"), (-1, 0)),
    **dict.fromkeys(("right", "rightmost"), (1, 0)),
    **dict.fromkeys(("top", "above", "over", "upper"), (0, -1)),
    **dict.fromkeys(("bottom", "below", "under", "beneath", "underneath", "lower"), (0, 1)),
}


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
