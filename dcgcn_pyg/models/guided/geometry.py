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
AMID = 0.8  # of the squared distance from the middle of two objects to either of them
EDGE_PREFERENCE = 0.1  # An object at the image's edge is this much more on its side than one near the centre.
LEAST_DISTANCE = 0.005
# The middle of the image reaches this far from its centre. People mostly mean the middle from side to side.
MIDDLE_ACROSS = 1 / 6
MIDDLE_DOWN = 1 / 3
LEAST_CLOSENESS = 1e-6  # It keeps the log finite where nothing is sent.

# A relation from boxes is weaker than a listed one, and stronger between close objects. So "What is left of
# the cup?" is answered with the next thing on its left. The weakest is still enough to be counted.
WEAKEST = 0.6
STRONGEST = 0.85
GAP_FALLOFF = 4
CENTRE_FALLOFF = 2
NEAREST_POWER = 8  # The distance to several objects is a mean of this order, which the nearest dominates.


class BoxRelations(NamedTuple, Generic[Value]):
    """How a source lies to its target. Each has its converse too, as "right of" is that of `left_of`."""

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
    between: Value  # It needs two targets, and has no converse.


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
    between=_A_LITTLE,
)


class BoxPairs(NamedTuple):
    """A matrix `[Q, N, N]` is for a row's source and a column's target. It is 0 where one has no box."""

    centres: Tensor  # [Q, N, 2]
    relations: BoxRelations[Tensor]  # 0, or from WEAKEST to STRONGEST. Only `near` fades between those.
    closeness: Tensor  # their distance, to the power of -NEAREST_POWER

    def received(self, sent: Tensor, from_sources: Tensor, from_targets: Tensor) -> Tensor:
        """`[Q, N, L]`: what each object receives of `sent` `[Q, N, L]`.

        `from_sources` `[Q, BoxRelations, L]` is how far each word sends from a relation's sources to its
        targets, and `from_targets` is for the other direction.
        """
        to_targets = BoxRelations(*((weights.mT @ sent).clamp(max=STRONGEST) for weights in self.relations))
        to_sources = BoxRelations(*((weights @ sent).clamp(max=STRONGEST) for weights in self.relations))
        to_sources = to_sources._replace(between=to_sources.between * self._is_amid(sent))
        forwards = torch.stack(to_targets, dim=1) * from_sources[:, :, None]
        backwards = torch.stack(to_sources, dim=1) * from_targets[:, :, None]
        return torch.maximum(forwards, backwards).amax(dim=1)

    def _is_amid(self, sent: Tensor) -> Tensor:
        """`[Q, N, L]`: whether an object is nearer to the middle of the `sent` ones than they are."""
        shares = sent.detach() / sent.detach().sum(dim=1, keepdim=True).clamp(min=1)
        middles = shares.mT @ self.centres
        squares = (self.centres[:, :, None] - middles[:, None]).square().sum(dim=3)
        return (squares < AMID * (shares * squares).sum(dim=1, keepdim=True)) * (1 - sent)

    def log_nearness(self, sent: Tensor) -> Tensor:
        """`[Q, N, L]`: it falls by NEAREST_POWER as the distance to the nearest sent object grows e-fold."""
        return (self.closeness @ sent.detach() + LEAST_CLOSENESS).log()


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
        between=torch.ones_like(is_above),  # `BoxPairs.received` narrows it down.
    )
    has_box = scenes.has_box[..., None]
    is_pair = has_box & has_box.mT & ~torch.eye(boxes.size(1), dtype=torch.bool, device=boxes.device)
    strength = WEAKEST + (STRONGEST - WEAKEST) * (-GAP_FALLOFF * gap - CENTRE_FALLOFF * distance).exp()
    # Two long things can touch while their centres are far apart, so the gap counts too.
    closeness = ((distance + gap) / 2).clamp(min=LEAST_DISTANCE) ** -NEAREST_POWER
    strength = strength * is_pair
    weights = BoxRelations(*(holds * strength for holds in relations))
    return BoxPairs(torch.cat([x, y], dim=2), weights, closeness * is_pair)


def image_parts(scenes: Scenes) -> Tensor:
    """`[Q, N, Areas]`: about 1 where an object's centre is in that part of the image, and otherwise 0."""
    x, y = (scenes.centres - 0.5).unbind(dim=2)
    is_in = Areas(
        none=torch.zeros_like(scenes.has_box),
        left=x < 0,
        right=x > 0,
        top=y < 0,
        bottom=y > 0,
        middle=(x.abs() < MIDDLE_ACROSS) & (y.abs() < MIDDLE_DOWN),
    )
    from_edge = Areas(none=x, left=0.5 + x, right=0.5 - x, top=0.5 + y, bottom=0.5 - y, middle=x.abs())
    strengths = 1 - 2 * EDGE_PREFERENCE * torch.stack(from_edge, dim=2).clamp(0, 0.5)
    return strengths * (torch.stack(is_in, dim=2) & scenes.has_box[..., None])
