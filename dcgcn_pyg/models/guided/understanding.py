"""The parsed questions, and what their words mean in their scenes. The model's second half starts here."""

from typing import NamedTuple

from torch import Tensor

from .finding import BoxLinks
from .meanings import Meanings
from .parse import Parse
from .tokens import QuestionTokens


class Understanding(NamedTuple):
    tokens: QuestionTokens
    parse: Parse
    means_label: Tensor  # [Q, V, L]: the chance that the word means the label
    log_no_match: Tensor  # [Q, N, L]: the log of the chance that it means none of the object's labels
    edge_weights: Tensor  # [P, L]: how far the word opens each of `batch.region_pairs`
    # Only a contextual model has these.
    box_links: BoxLinks | None = None
    word_values: Tensor | None = None  # [Q, L]: the value of the word's term, or 0
    meanings: Meanings | None = None
