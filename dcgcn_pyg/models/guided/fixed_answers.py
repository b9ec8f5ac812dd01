"""The answers that a `contextual` model can always give: sides, counts of any size, "no" and "nothing"."""

from typing import Generic, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .checks import Picked
from .gates import Value
from .scenes import Scenes

SIDE_STEEPNESS = 60  # An object that is 5% of the image to one side is there with a chance of 95%.
COUNT_SHARPNESS = 8  # nats by which a number that is off by one is less likely


class FixedWords(NamedTuple, Generic[Value]):
    """Each field's name is an answer."""

    no: Value
    nothing: Value
    left: Value
    right: Value
    top: Value
    bottom: Value
    above: Value
    below: Value


class Forms(NamedTuple, Generic[Value]):
    """What a question asks for, where none of the readout's `Ways` would answer it."""

    by_ways: Value
    left_or_right: Value  # of the image, for the subject
    top_or_bottom: Value
    left_or_right_of: Value  # for `first`, of `second`
    above_or_below: Value
    unanswerable: Value  # "Why is the man smiling?"


def fixed_texts(most_objects: int) -> list[str]:
    """What each column of the fixed answers stands for."""
    return [*FixedWords._fields, *map(str, range(most_objects + 1))]


def sides(picked: Picked[Tensor], forms: Forms[Tensor], scenes: Scenes) -> FixedWords[Tensor]:
    """The chance `[Q, 1]` of each side. `forms` are chances `[Q, 1]`."""

    def chance_beyond(objects: Tensor, place: Tensor | float) -> tuple[Tensor, ...]:
        """That the `objects` `[Q, N]` are right of the place, and that they are below it."""
        return (objects[:, None] @ (SIDE_STEEPNESS * (scenes.centres - place)).sigmoid())[:, 0].split(
            1, dim=1
        )

    on_right, at_bottom = chance_beyond(picked.subject, 0.5)
    right_of, below = chance_beyond(picked.first, picked.second[:, None] @ scenes.centres)
    return FixedWords(
        no=torch.zeros_like(on_right),
        nothing=torch.zeros_like(on_right),
        left=forms.left_or_right * (1 - on_right) + forms.left_or_right_of * (1 - right_of),
        right=forms.left_or_right * on_right + forms.left_or_right_of * right_of,
        top=forms.top_or_bottom * (1 - at_bottom),
        bottom=forms.top_or_bottom * at_bottom,
        above=forms.above_or_below * (1 - below),
        below=forms.above_or_below * below,
    )


def possible_numbers(scenes: Scenes) -> Tensor:
    """`[Q, N + 1]`: whether a scene has at least this many objects. Only those counts are answers for it."""
    return functional.pad(scenes.padding[..., 0] == 0, (1, 0), value=True)


def numbers_near(counts: Tensor, scenes: Scenes) -> Tensor:
    """From `counts` `[Q, n]` to a distribution `[Q, n, N + 1]` over the numbers from 0."""
    is_possible = possible_numbers(scenes)[:, None]
    numbers = torch.arange(is_possible.size(2), device=counts.device)
    logits = -COUNT_SHARPNESS * (counts[..., None] - numbers).abs()
    return logits.masked_fill(~is_possible, -torch.inf).softmax(dim=2)
