"""One answered question, as figures and pages draw it, and the figures that a model adds of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg.nn.recorder import Attention


class Answer(NamedTuple):
    answer: str
    score: float


class Outline(NamedTuple):
    """A box that a `Drawing` marks on the image.

    Attributes:
        region: The region's position in `boxes`.
        label: The text beside the box. A box without one gets a thinner line.
        note: A short text after the label, such as a score. Unlike the label, it is never cut short.
        is_reference: Draw the box in blue instead of orange.
    """

    region: int
    label: str = ""
    note: str = ""
    is_reference: bool = False


class Drawing(NamedTuple):
    """A figure that a model adds to its explanations, from `VQAModel.own_figures`.

    Attributes:
        name: Its name in `Explanation.figure`.
        title: Its heading.
        caption: What the page says about how to read it.
        outlines: The boxes to mark on the image, each an `Outline`.
        arrows: Pairs of regions. An arrow runs from the first of each to the second.
        text: What stands under the image, whole, in one line or several. Without outlines, arrows or a
            plot, it stands alone.
        plot: A function that draws on the matplotlib `Axes` that it is given. The plot stands under the
            image, or in its place if there are no outlines.
        replaces: The parts of the recorded attention that it shows, so that they get no figure of their own.
    """

    name: str
    title: str
    caption: str = ""
    outlines: Sequence[Outline] = ()
    arrows: Sequence[tuple[int, int]] = ()
    text: str = ""
    plot: Callable[[Any], None] | None = None
    replaces: Sequence[str] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Example:
    """One answered question, with the attention that the model recorded for it.

    Attributes:
        question: The question as it was asked.
        answers: Pairs of `answer` and `score`, best first.
        unknown_words: The question's words that the run does not know.
        remarks: What the model says about the question, such as that a noun matches no object.
        cautions: Why the answer may not be trusted, such as that the image is unfamiliar. Pages and figures
            show these and the remarks.
        notes: What the run cannot say about any answer, such as how often it is right. Pages show these.
        words, heads, relations: The dependency tree that the model saw. The root's head is -1.
        boxes: The regions, `[n, 4]` as x1, y1, x2, y2 in pixels.
        image_size: The width and height.
        photo: The PIL image, if there is one.
        attention: A list of `Attention`, whose positions follow `words` and `boxes`.
    """

    question: str
    answers: list[Answer]
    words: list[str]
    heads: list[int] = field(repr=False)
    relations: list[str] = field(repr=False)
    unknown_words: list[str]
    boxes: np.ndarray = field(repr=False)
    image_size: tuple[int, int]
    image_name: str
    photo: Image.Image | None = field(repr=False)
    attention: list[Attention] = field(repr=False)
    remarks: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scene: Scene | None = field(default=None, repr=False)  # names, attributes and relations
    drawings: Sequence[Drawing] = field(default=(), repr=False)  # the model's own figures
