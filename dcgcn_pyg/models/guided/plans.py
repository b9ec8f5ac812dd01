"""A question as a tree of phrases, for a model that finds their objects in another way than by labels."""

from typing import Literal, NamedTuple

Axis = Literal["x", "y", "area", "width", "height"]
Kind = Literal["claim", "count", "name", "side", "other"]


class Order(NamedTuple):
    """A direction, such as left, which is `Order("x", -1)`."""

    axis: Axis
    sign: int
    is_tested: bool = False  # The question asks whether it holds, and does not take it for granted.


class Link(NamedTuple):
    """How a phrase's object lies to that of another `phrase`."""

    relation: Literal["order", "on", "carries", "inside", "contains", "near", "anywhere", "other"]
    phrase: "Phrase"
    text: str  # such as "left of"
    order: Order | None = None
    is_given: bool = (
        True  # The question takes its phrase for granted: "left of the sofa", but not "of a sofa".
    )
    may_be_scene: bool = False  # Its phrase may be the whole scene and no object: "in the kitchen".


class Phrase(NamedTuple):
    """The words about one thing, such as "the red cup on the table"."""

    names: tuple[str, ...] = ()  # Any one of them is enough. "What" and "the thing" have none.
    attributes: tuple[str, ...] = ()
    areas: tuple[Order, ...] = ()  # from the image's centre: "on the left"
    superlatives: tuple[Order, ...] = ()  # "the leftmost", "the largest"
    links: tuple[Link, ...] = ()
    words: tuple[int, ...] = ()  # the places of its names and attributes in the question


class Plan(NamedTuple):
    """What a question asks, from `Planner`.

    Attributes:
        kind: `claim` asks whether the subject exists or lies as it says, `count` how many there are, `name`
            what it is, and `side` on which side it is. Boxes and names cannot answer any `other`.
        subject: What it asks about: a tree of phrases, each with `names`, `attributes` and `links`.
        is_definite: The question takes for granted that the subject exists.
        is_denied: The claim is that there is no such thing.
        is_partial: The question also asks for something that the subject leaves out, such as a colour.
        is_plural: It says "are", so it may ask for several things.
        options: The answers that it offers. For a side, the first is right if the subject lies as it says.
    """

    kind: Kind
    subject: Phrase = Phrase()
    is_definite: bool = False
    is_denied: bool = False
    is_partial: bool = False
    is_plural: bool = False
    options: tuple[str, ...] = ()
