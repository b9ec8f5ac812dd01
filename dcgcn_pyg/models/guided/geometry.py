"""What boxes decide: the relations between two objects, and the part of the image that an object is in."""

from typing import Generic, NamedTuple

import torch
from torch import Tensor

from .gates import Value
from .operations import Areas
from .scenes import Scenes

# Lengths are shares of the image's longer side.
LEAST_OFFSET = 0.005  # Centres that are closer on an axis are level.
NEAR_GAP = 0.1  # Boxes are near if the gap between them is less.
NEAR_STEEPNESS = 40
INSIDE_SHARE = 0.8  # of a box that lies within a larger one
CONTACT = 0.03  # A box that is on another may end this far above it.
CLEARLY_MORE = 1.02  # the least ratio of a larger size to a smaller
LEAST_DISTANCE = 0.005
MIDDLE = 1 / 6  # The middle of the image reaches this far from its centre.

# A relation from boxes is weaker than a listed one, and stronger between close objects. So "What is left of
# the cup?" is answered with the next thing on its left. The weakest is still enough to be counted.
WEAKEST = 0.6
STRONGEST = 0.85
GAP_FALLOFF = 4
CENTRE_FALLOFF = 2
NEAREST_POWER = 8  # The distance to several objects is a mean of this order, which the nearest dominates.


class BoxRelations(NamedTuple, Generic[Value]):
    """How a subject lies to an object. Each has its converse too, as "right of" is that of `left_of`."""

    left_of: Value
    above: Value
    over: Value  # straight above
    on: Value
    inside: Value
    near: Value
    overlapping: Value
    larger: Value
    taller: Value
    wider: Value


# How far each relation gives way in a scene that lists what a word asks for. Boxes only suggest that two
# things touch, so there the list decides. They do show direction and size, which a list seldom has for every
# pair.
_TO_LIST = 0.99
_A_LITTLE = 0.3
YIELDS_TO_LISTED = BoxRelations(
    left_of=_A_LITTLE,
    above=_A_LITTLE,
    over=_TO_LIST,
    on=_TO_LIST,
    inside=_TO_LIST,
    near=_TO_LIST,
    overlapping=_TO_LIST,
    larger=_A_LITTLE,
    taller=_A_LITTLE,
    wider=_A_LITTLE,
)


class BoxPairs(NamedTuple):
    """Each is `[Q, N, N]`, for a row's subject and a column's object. They are 0 where one has no box."""

    relations: BoxRelations[Tensor]  # 0 where one does not hold, and from WEAKEST to STRONGEST where it does
    closeness: Tensor  # the distance of their centres, to the power of -NEAREST_POWER

    def received(self, sent: Tensor, by_subjects: Tensor, by_objects: Tensor) -> Tensor:
        """`[Q, N, L]`: what each object receives of `sent` `[Q, N, L]`.

        `by_subjects` `[Q, BoxRelations, L]` is how far each word sends from a relation's subjects to its
        objects, and `by_objects` is for the other direction.
        """
        total = torch.zeros_like(sent)
        for at, weights in enumerate(self.relations):
            total = total.maximum((weights.mT @ sent).clamp(max=STRONGEST) * by_subjects[:, at, None])
            total = total.maximum((weights @ sent).clamp(max=STRONGEST) * by_objects[:, at, None])
        return total

    def log_nearness(self, sent: Tensor) -> Tensor:
        """`[Q, N, L]`: it falls by NEAREST_POWER as the distance to the nearest sent object grows e-fold."""
        return (self.closeness @ sent.detach() + 1e-6).log()


def box_pairs(scenes: Scenes) -> BoxPairs:
    boxes = scenes.boxes * scenes.proportions.repeat(1, 2)[:, None]
    left, top, right, bottom = (side[..., None] for side in boxes.unbind(dim=2))  # [Q, N, 1] each
    x, y = (left + right) / 2, (top + bottom) / 2
    width, height = right - left, bottom - top
    area = width * height

    # These are negative where the boxes overlap on that axis.
    gap_x = left.maximum(left.mT) - right.minimum(right.mT)
    gap_y = top.maximum(top.mT) - bottom.minimum(bottom.mT)
    shared = gap_x.clamp(max=0) * gap_y.clamp(max=0)
    gap = gap_x.clamp(min=0).hypot(gap_y.clamp(min=0))
    distance = (x - x.mT).hypot(y - y.mT)

    is_above = y.mT - y > LEAST_OFFSET
    rests_on_it = (
        (bottom > top.mT - CONTACT) & (bottom < bottom.mT + CONTACT) & (left.mT < x) & (x < right.mT)
    )
    relations = BoxRelations(
        left_of=x.mT - x > LEAST_OFFSET,
        above=is_above,
        over=is_above & (gap_x < 0),
        on=rests_on_it & ((area < area.mT) | is_above),
        inside=(shared > INSIDE_SHARE * area) & (area < area.mT),
        near=(NEAR_STEEPNESS * (NEAR_GAP - gap)).sigmoid(),
        overlapping=shared > 0,
        larger=area > CLEARLY_MORE * area.mT,
        taller=height > CLEARLY_MORE * height.mT,
        wider=width > CLEARLY_MORE * width.mT,
    )
    has_box = scenes.has_box[..., None]
    is_pair = has_box & has_box.mT & ~torch.eye(boxes.size(1), dtype=torch.bool, device=boxes.device)
    strength = WEAKEST + (STRONGEST - WEAKEST) * (-GAP_FALLOFF * gap - CENTRE_FALLOFF * distance).exp()
    closeness = distance.clamp(min=LEAST_DISTANCE) ** -NEAREST_POWER
    strength = strength * is_pair
    return BoxPairs(BoxRelations(*(holds * strength for holds in relations)), closeness * is_pair)


def areas(scenes: Scenes) -> Tensor:
    """`[Q, N, Areas]`: 1 where an object's centre is in that part of the image."""
    x, y = (scenes.centres - 0.5).unbind(dim=2)
    is_in = Areas(
        none=torch.zeros_like(scenes.has_box),
        left=x < 0,
        right=x > 0,
        top=y < 0,
        bottom=y > 0,
        middle=(x.abs() < MIDDLE)
        & (y.abs() < 2 * MIDDLE),  # People mostly mean the middle from side to side.
    )
    return (torch.stack(is_in, dim=2) & scenes.has_box[..., None]).to(x)
