"""How each object does on each word by itself, before any link is followed.

A *fit* `[Q, N, L]` is the log of the chance that an object meets all the conditions of a word's phrase. It is
0 for a perfect fit, and falls by about 7 for each condition that fails.
"""

import math
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from . import geometry
from .operations import Operations
from .parse import Parse
from .scenes import NEVER, Scenes

# The chance that an object keeps when it fails a condition. With 0, no gradient could rescue it.
FAILED = 1e-3
RIVAL_FIT = 1.5  # Objects whose fit is within this of the best compete for a superlative.
SUPERLATIVE_PENALTY = 7  # The most that a superlative takes from a fit: as much as a failed condition.

# These are for a contextual model, whose phrases stand for sets of objects.
LEAST_MEMBER_FIT = math.log(0.35)
MEMBER_STEEPNESS = 16
# Ranks in a large scene run into hundreds, so a weight on them that is nearly 0 must be made exactly 0.
LEAST_RANK_WEIGHT = 1
NO_BOX_LEAD = -1e3  # Times a superlative's weight, it puts an object without a box behind all others.


class Conditions(NamedTuple):
    """All are `[Q, N, L]`."""

    matches: Tensor  # the chance that the object is what the word says, or is not if the word is negated
    log_passes: Tensor  # the log of that if the word is a condition, and otherwise 0
    leads: Tensor  # the object's value on the axis of any superlative in the word's phrase


def check_conditions(log_no_match: Tensor, scenes: Scenes, parse: Parse) -> Conditions:
    """`log_no_match` `[Q, N, L]` is the log of the chance that a word does not fit an object."""
    no_match = log_no_match.exp()
    rank_weights = parse.superlatives.mT @ parse.describes  # [Q, AXES, L]
    leads = scenes.ranks @ rank_weights
    if parse.operations:
        no_match = _with_image_parts(no_match, scenes, parse.operations)
        no_match = _with_alternatives(no_match, parse.operations.is_alternative * parse.is_condition)
        rank_weights = functional.softshrink(rank_weights, LEAST_RANK_WEIGHT)
        needs_box = rank_weights[:, :-1].abs().sum(dim=1)  # The last axis is commonness.
        leads = scenes.ranks @ rank_weights + behind_without_box(needs_box, scenes)
    matches = (1 - no_match).lerp(no_match, parse.is_negated[:, None])
    fails = parse.is_condition[:, None] * (1 - matches)
    return Conditions(matches, (1 - (1 - FAILED) * fails).log(), leads)


def _with_image_parts(no_match: Tensor, scenes: Scenes, operations: Operations[Tensor]) -> Tensor:
    """A word such as "left" asks for a part of the image in place of a label."""
    by_label, by_part = operations.area[..., 0], operations.area[..., 1:]
    is_outside = 1 - geometry.image_parts(scenes)[..., 1:]
    return no_match * by_label[:, None] + is_outside @ by_part.mT


def _with_alternatives(no_match: Tensor, is_alternative: Tensor) -> Tensor:
    """A word that `is_alternative` `[Q, L]` fails only if all of its question's alternatives do."""
    fails_all = (1 - is_alternative[:, None] * (1 - no_match)).prod(dim=2, keepdim=True)
    return no_match.lerp(fails_all, is_alternative[:, None])


def behind_without_box(weights: Tensor, scenes: Scenes) -> Tensor:
    """Leads `[Q, N, L]` for superlatives that need boxes, and have these `weights` `[Q, L]`."""
    lacks_box = ~scenes.has_box & scenes.has_box.any(dim=1, keepdim=True)
    return NO_BOX_LEAD * lacks_box[..., None] * weights[:, None].detach()


def with_superlative(
    fit: Tensor,
    leads: Tensor,
    sharpness: Tensor | float = 1,
    penalty: float = SUPERLATIVE_PENALTY,
    rival_fit: float = RIVAL_FIT,
) -> Tensor:
    """`[Q, N, L]`: `sharpness * fit`, less how far each object's lead is behind the best among those that
    fit.

    Without a superlative all leads are 0, and nothing is taken off.
    """
    is_rival = fit > fit.amax(dim=1, keepdim=True) - rival_fit
    best = leads.detach().masked_fill(~is_rival, NEVER).amax(dim=1, keepdim=True)
    return sharpness * fit + (leads - best).clamp(-penalty, 0)


def fit_for_sets(fit: Tensor, leads: Tensor, scenes: Scenes) -> Tensor:
    """The fit with its superlative, for which only the members of a set compete."""
    return with_superlative(fit + scenes.padding, leads, rival_fit=-LEAST_MEMBER_FIT)


def members(fit: Tensor) -> Tensor:
    """Whether each object belongs to a phrase's set. It is nearly 0 or 1, so that a large count stays exact.

    Such a step has no useful gradient, so it passes on that of the plain chance.
    """
    chance = fit.clamp(max=0).exp()
    step = (MEMBER_STEEPNESS * (fit.detach() - LEAST_MEMBER_FIT)).sigmoid()
    return step + (chance - chance.detach())
