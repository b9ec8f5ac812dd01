"""The decisions that the reader makes about each word."""

from typing import Generic, NamedTuple, TypeVar

from .scenes import AXES

Value = TypeVar("Value")


class Links(NamedTuple, Generic[Value]):
    """The ways in which a word can link its phrase to another."""

    none: Value
    edge: Value  # by a relation of the scene: "on the table"
    shared_label: Value  # "of the same colour as the cup"
    order: Value  # along one of the axes: "larger than the cup"
    near: Value  # "near the cup"


class Roles(NamedTuple, Generic[Value]):
    """The readout chooses a word for each role. Most roles stand for the objects of that word's phrase."""

    summary: Value  # the word whose state tells what kind of question it is
    subject: Value  # the one object that is asked about: "What colour is the CUP?"
    first: Value  # two objects to compare or relate: "Is the CUP larger than the BOWL?"
    second: Value
    either: Value  # two sets to unite, or one set twice: "How many things are CUPS or BOWLS?"
    other: Value
    more: Value  # two sets whose sizes are compared: "Are there more CUPS than BOWLS?"
    fewer: Value
    predicate: Value  # the one word that is claimed of its phrase: "Is the cup RED?"
    category: Value  # the word that names a kind of label: "What COLOUR is the cup?"


class Gates(NamedTuple, Generic[Value]):
    """A word's logits, each `[Q, L, n]`."""

    condition: Value  # The objects of its phrase must have the label that it means.
    cut: Value  # A new phrase starts with it.
    link: Value  # one for each of `Links`
    extreme: Value  # It is a superlative.
    extreme_axes: Value  # The superlative's direction, as a weight for each of `AXES`.
    order_axes: Value  # The direction of an `order` link, likewise.
    edge_strength: Value  # How strongly it opens the edges whose relation it means.
    edge_direction: Value  # Above 0, its message runs from a relation's source to its target. Below 0, back.
    mention: Value  # What the label that it means gains as an answer.
    option: Value  # It is one of the answers that the question offers: "red or blue".
    roles: Value  # one for each of `Roles`


class Range(NamedTuple):
    """A logit starts training at `start`, and can move from there by at most `bound` either way.

    Without a bound, a gate that training never uses would close too far for fine-tuning to open it.
    """

    start: float
    bound: float


# At the start, a question is one phrase with no link and no superlative.
GATE_RANGES = Gates[list[Range]](
    condition=[Range(0, 9)],
    cut=[Range(-2.5, 6)],
    link=list(
        Links(
            none=Range(2.5, 4),
            edge=Range(0, 4),
            shared_label=Range(-1, 4),
            order=Range(-2, 3),
            near=Range(-2, 3),
        )
    ),
    extreme=[Range(-3, 5)],
    extreme_axes=[Range(0, 3)] * len(AXES),
    order_axes=[Range(0, 8)] * len(AXES),
    edge_strength=[Range(1, 2)],
    edge_direction=[Range(0, 5)],
    mention=[Range(-1, 3)],
    option=[Range(0, 4)],
    roles=[Range(0, 5)] * len(Roles._fields),
)


class Cues(NamedTuple, Generic[Value]):
    """Operations that any word like their cue word switches on, so that they need no training examples."""

    negation: Value
    or_word: Value
    near: Value
    all: Value
    any: Value
    same: Value
    different: Value


CUE_WORDS = Cues("not", "or", "near", "all", "any", "same", "different")
