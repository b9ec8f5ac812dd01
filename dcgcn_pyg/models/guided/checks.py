"""What can be counted and checked about the objects that the question's roles stand for.

A *check* runs from -1 for no to 1 for yes. The readout weights the checks to answer a yes-or-no question.
"""

from typing import Generic, NamedTuple

import torch
from torch import Tensor

from .categories import is_of_best_category, is_of_category
from .conditions import Conditions
from .gates import Value
from .parse import Parse
from .scenes import AXES, Scenes

COUNT_STEEPNESS = 3  # of the soft test for "at least two"
BETWEEN_ONE_AND_TWO = 1.5
WHOLE_SHARE = 0.88  # A share above this counts as "all", since soft choices never quite reach 1.
WHOLE_STEEPNESS = 15
SURELY_TWO = 1.02  # In place of 1, it keeps a division finite where both roles stand for the same object.
CUED_SHARPNESS = 2  # multiplies the fits in `with_cued_checks`


class Picked(NamedTuple, Generic[Value]):
    """The objects `[Q, N]` of the roles that stand for objects. See `gates.Roles`."""

    # Distributions over the objects.
    subject: Value
    first: Value
    second: Value
    # Each object's chance of being in the set.
    either: Value
    other: Value
    more: Value
    fewer: Value


class Counts(NamedTuple):
    """Each is `[Q]`."""

    objects: Tensor  # in the union of `either` and `other`
    distinct_labels: Tensor  # of the asked category, among those objects: "how many colours"
    surplus: Tensor  # the size of `more` less that of `fewer`
    commonest_label: Tensor  # how many of those objects have their commonest label of the category

    def choices(self) -> tuple[Tensor, ...]:
        """What "how many" can ask for."""
        return self._replace(surplus=self.surplus.abs())


class Checks(NamedTuple, Generic[Value]):
    """Each is `[Q]`."""

    any_object: Value  # The union is not empty.
    both_sets: Value  # Neither `either` nor `other` is empty.
    more: Value  # `more` is larger than `fewer`.
    fewer: Value
    unequal: Value
    same_label: Value  # `first` and `second` share a label of the category.
    predicate: Value  # The predicate is true of its phrase's object.
    several: Value  # The union has at least two objects.
    several_alike: Value  # At least two of them share a label of the category.
    several_kinds: Value  # They have at least two labels of the category.
    predicate_of_all: Value
    balance: Value  # It is 1 if `more` is larger, -1 if `fewer` is, and 0 if they are equal.


# The roles whose objects each check looks at. One check for each axis follows: `first` is further along it.
_UNION = ("either", "other")
_SIZES = ("more", "fewer")
_PAIR = ("first", "second")
ROLES_OF_CHECK = [
    *Checks[tuple[str, ...]](
        any_object=_UNION,
        both_sets=_UNION,
        more=_SIZES,
        fewer=_SIZES,
        unequal=_SIZES,
        same_label=_PAIR,
        predicate=("subject",),
        several=_UNION,
        several_alike=_UNION,
        several_kinds=_UNION,
        predicate_of_all=("subject",),
        balance=_SIZES,
    ),
    *[_PAIR] * len(AXES),
]
NUM_CHECKS = len(ROLES_OF_CHECK)


def count(
    picked: Picked[Tensor], scenes: Scenes, category_scores: Tensor, spelled_surplus: Tensor | float = 0
) -> Counts:
    """`category_scores` `[Q, V]` say how far each label is of the asked category.

    `spelled_surplus` `[Q]` comes from a number that stands in place of `more` or `fewer`.
    """
    union = picked.either + picked.other - picked.either * picked.other
    per_label = label_totals(union, scenes)
    return Counts(
        objects=union.sum(dim=1),
        distinct_labels=(per_label.clamp(max=1) * is_of_best_category(category_scores)).sum(dim=1),
        surplus=(picked.more - picked.fewer).sum(dim=1) + spelled_surplus,
        commonest_label=(per_label * is_of_category(category_scores)).amax(dim=1),
    )


def check(
    picked: Picked[Tensor], counts: Counts, predicate_holds: Tensor, scenes: Scenes, category_scores: Tensor
) -> Tensor:
    """`[Q, NUM_CHECKS]`. `predicate_holds` `[Q]` is the share of its phrase's objects that the predicate
    fits.
    """
    surplus = counts.surplus
    checks = Checks(
        any_object=signed(counts.objects),
        both_sets=signed(torch.minimum(picked.either.sum(dim=1), picked.other.sum(dim=1))),
        more=signed(surplus),
        fewer=signed(-surplus),
        unequal=signed(surplus.abs()),
        same_label=signed(_share_a_label(picked.first, picked.second, scenes, category_scores)),
        predicate=signed(predicate_holds),
        several=_at_least_two(counts.objects),
        several_alike=_at_least_two(counts.commonest_label),
        several_kinds=_at_least_two(counts.distinct_labels),
        predicate_of_all=_is_whole(predicate_holds),
        balance=surplus.clamp(-1, 1),
    )
    rank_checks = ((picked.first - picked.second)[:, None] @ scenes.ranks)[:, 0].tanh()
    return torch.cat([torch.stack(checks, dim=1), rank_checks], dim=1)


def with_cued_checks(
    evidence: Tensor,
    conditions: Conditions,
    predicate: Tensor,
    scenes: Scenes,
    parse: Parse,
    category_scores: Tensor,
) -> Tensor:
    """Replaces the `evidence` `[Q]` for yes by a fixed check, in a question that says "all" or "the same".

    Both treat the whole question as one phrase. "Are all the cups red?" tests the `predicate` `[Q, L]` on the
    objects that meet the other conditions. "Are the cups the same colour?" tests that they all share a label
    of the category, or with "any" that two do.
    """
    fit = conditions.log_passes.sum(dim=2, keepdim=True) + scenes.padding
    fit_without_predicate = fit - conditions.log_passes @ predicate[..., None]
    tested = (CUED_SHARPNESS * fit_without_predicate).softmax(dim=1)
    predicate_holds = (tested * (conditions.matches @ predicate[..., None])).sum(dim=(1, 2))
    evidence = evidence.lerp(_is_whole(predicate_holds), parse.cues.all)

    shares = (CUED_SHARPNESS * fit[..., 0]).softmax(dim=1)
    commonest_share = (label_totals(shares, scenes) * is_of_best_category(category_scores)).amax(dim=1)
    commonest_count = commonest_share / shares.amax(dim=1)
    are_same = _is_whole(commonest_share).lerp(_at_least_two(commonest_count), parse.cues.any)
    return evidence.lerp(are_same, parse.cues.same)


def label_totals(weights: Tensor, scenes: Scenes) -> Tensor:
    """`[Q, V]`: for each label, the sum of the `weights` `[Q, N]` of the objects that have it."""
    return (weights[:, None] @ scenes.has_label)[:, 0]


def _share_a_label(first: Tensor, second: Tensor, scenes: Scenes, category_scores: Tensor) -> Tensor:
    """`[Q]`: the chance that two different objects, one from each distribution, share a label of the
    category.
    """
    same_object = first * second
    both_have = label_totals(first, scenes) * label_totals(second, scenes) - label_totals(same_object, scenes)
    return (both_have * is_of_category(category_scores)).sum(dim=1) / (SURELY_TWO - same_object.sum(dim=1))


def signed(amount: Tensor) -> Tensor:
    """Rises from -1 at an amount of 0, to 1 at an amount of 1."""
    return 2 * amount.clamp(0, 1) - 1


def _at_least_two(number: Tensor) -> Tensor:
    return (COUNT_STEEPNESS * (number - BETWEEN_ONE_AND_TWO)).tanh()


def _is_whole(share: Tensor) -> Tensor:
    return (WHOLE_STEEPNESS * (share - WHOLE_SHARE)).tanh()
