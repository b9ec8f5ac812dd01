"""Categories of labels, such as colour. No list of them is given: they are learned from the answers.

Each label has a key, and each word a query. Their product says whether the label is of the kind that the word
asks for, so "colour" scores high with "red" and low with "wooden".
"""

from typing import NamedTuple

from torch import Tensor

from .scenes import NEVER, Scenes

CATEGORY_WIDTH = 16
SCALE = 0.5  # of a product of a key and a query
THRESHOLD = 1  # A label is of a category if its score is above this.
NEAR_BEST = 3  # nats by which a label's score may be behind the scene's best, for `is_of_best_category`


class Categories(NamedTuple):
    label_keys: Tensor  # [Q, V, CATEGORY_WIDTH]
    relation_keys: Tensor  # [Q, K, CATEGORY_WIDTH]
    queries: Tensor  # [Q, L, CATEGORY_WIDTH]

    def label_scores(self) -> Tensor:
        """`[Q, V, L]`: each label's score for each word's category."""
        return SCALE * self.label_keys @ self.queries.mT

    def scores_for(self, word: Tensor, scenes: Scenes) -> tuple[Tensor, Tensor]:
        """The labels' scores `[Q, V]` and the relations' `[Q, K]`. `word` `[Q, L]` weights the words'
        queries.
        """
        query = SCALE * (word[..., None] * self.queries).sum(dim=1)[..., None]
        label_scores = (self.label_keys @ query)[..., 0].masked_fill(scenes.labels == 0, NEVER)
        return label_scores, (self.relation_keys @ query)[..., 0]


def is_of_category(scores: Tensor) -> Tensor:
    """From 0 to 1."""
    return (scores - THRESHOLD).sigmoid()


def is_of_best_category(scores: Tensor) -> Tensor:
    """`[Q, V]`, from 0 to 1: whether a label scores about as well as its scene's best. Some label always
    does.
    """
    return (scores - scores.amax(dim=1, keepdim=True) + NEAR_BEST).sigmoid()
