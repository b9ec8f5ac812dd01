"""What readers and extractors produce."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Regions:
    """The regions of one image, as read: values are checked on their way into the cache."""

    image_id: str
    features: np.ndarray  # [regions, width]
    boxes: np.ndarray  # [regions, 4]: x1, y1, x2, y2 in pixels
    size: tuple[int, int]  # width, height
    place: str  # for messages, such as "train.tsv, line 12"


@dataclass(frozen=True, slots=True)
class Question:
    """One question, with its answers exactly as the file spells them."""

    question_id: int | str
    image_id: str
    text: str
    place: str
    answers: tuple[str, ...] = ()
    consensus: str | None = None  # only where the file names one
    answer_type: str | None = None
    question_type: str | None = None
    choices: tuple[str, ...] = ()
