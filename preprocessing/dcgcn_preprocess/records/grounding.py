"""What pretrained networks make of a question together with its photo."""

from typing import NamedTuple

import numpy as np

UNFINISHED = "…"  # It ends a text that only starts an answer.
OwnAnswers = tuple[tuple[str, float], ...]  # best first, each with the log of its chance


class Grounding(NamedTuple):
    """Without a joint encoder the width is 0, and without a detector there are no edges."""

    states: np.ndarray  # [words, width]
    summary: np.ndarray  # [width]
    edge_index: np.ndarray  # [2, E], from words to regions
    matches: np.ndarray  # [E, phrases]: the detector's logits
    answers: OwnAnswers = ()  # the joint encoder's
