"""The further decisions that a `contextual` model makes about each word.

Answers alone are too weak a signal to learn these from. `builtin:scenes` was taught them from parsed
questions.
"""

from typing import Generic, NamedTuple

import torch
from torch import Tensor

from .gates import Value


class Areas(NamedTuple, Generic[Value]):
    """The part of the image that a condition asks for, in place of a label: "on the LEFT"."""

    none: Value
    left: Value
    right: Value
    top: Value
    bottom: Value
    middle: Value


class LinkTerms(NamedTuple, Generic[Value]):
    """The words by which a link's relation is looked up."""

    own: Value  # "the cup ON the table"
    where: Value  # "WHERE is the cup?"
    has: Value  # "the GIRL'S hat", "the man WITH a hat"


class Distances(NamedTuple, Generic[Value]):
    """A superlative on a `near` link."""

    none: Value
    nearest: Value
    farthest: Value


class Operations(NamedTuple, Generic[Value]):
    """Chances for each word. The first seven are `[Q, L]`, and the others `[Q, L, n]`."""

    joins: Value  # It forms one term with the word before it: "fire HYDRANT", "next TO".
    names_a_thing: Value  # As a condition, it names a thing and is no attribute.
    is_negated: Value  # Its condition or its link must fail.
    is_alternative: Value  # Any one of the question's alternatives is enough: "RED or BLUE cups".
    is_required: Value  # The question takes for granted that its phrase has an object: "the CUP".
    is_number: Value  # It stands for a number, where a set would stand for its size: "more than THREE".
    may_be_scene: Value  # Its link holds for all if its phrase has no object: "IN the kitchen".
    area: Value  # one for each of `Areas`
    link_term: Value  # one for each of `LinkTerms`
    distance: Value  # one for each of `Distances`


_CHOICES = {"area": Areas._fields, "link_term": LinkTerms._fields, "distance": Distances._fields}
# The number of logits that each has. A yes or no takes one.
OPERATION_SIZES = [len(_CHOICES[name]) if name in _CHOICES else 1 for name in Operations._fields]


def operations_from(logits: Tensor, is_word: Tensor) -> Operations[Tensor]:
    """`logits` are `[Q, L, sum(OPERATION_SIZES)]`, and `is_word` is `[Q, L]`."""
    return Operations(
        *(
            each[..., 0].sigmoid() * is_word if each.size(2) == 1 else each.softmax(dim=2)
            for each in torch.split(logits, OPERATION_SIZES, dim=2)
        )
    )
