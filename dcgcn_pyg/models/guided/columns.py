"""Puts the chances of a scene's labels, relations and fixed answers into the columns of the logits."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import Vocabulary, VQABatch

from .fixed_answers import FixedWords, possible_numbers
from .lexicon import Lexicon
from .readout import Answers
from .scenes import Scenes

LEAST_LISTED_CHANCE = 1e-9  # It keeps the loss finite.


class Columns:
    """The run's listed answers, and then those of `fixed` and of the batch's scenes that the list lacks."""

    def __init__(self, vocabulary: Vocabulary, fixed: Sequence[str], batch: VQABatch) -> None:
        self._vocabulary = vocabulary
        self._fixed = fixed
        self._batch = batch
        terms = filter(Vocabulary.label_words, batch.scenes.texts if batch.scenes else ())
        unlisted = (text for text in (*fixed, *terms) if vocabulary.answer_id(text) < 0)
        # Texts of one form, such as "Cup" and "cup", share a column. It is spelled as the batch's last.
        by_form = {Vocabulary.answer_form(text): text for text in unlisted}
        self.more = Vocabulary([], list(by_form.values()))

    def chances(
        self, answers: Answers, lexicon: Lexicon, scenes: Scenes, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Each column's chance `[Q, columns]`, and whether it is an answer for that question's scene."""
        scene_terms = np.concatenate([lexicon.labels, lexicon.relations], axis=1)
        column_of_term = np.append(0, self._columns_of(lexicon.terms[1:]))
        columns = self._batch.to_tensor(column_of_term[scene_terms])
        listed = self._widened(answers.listed)
        is_real = self._batch.to_tensor(scene_terms > 0).to(listed)
        is_term = torch.zeros_like(listed).scatter_add_(1, columns, is_real) > 0
        if training:
            # The list may not give the scene's own terms. Otherwise the model would learn to guess them from
            # the list on hard questions, and never learn to find them.
            listed = listed * ~is_term
        listed = listed + self._widened(torch.full_like(answers.listed, LEAST_LISTED_CHANCE))
        chances = listed.scatter_add(1, columns, torch.cat([answers.labels, answers.relations], dim=1))
        if answers.fixed is None:
            return chances, chances > 0

        fixed_columns = self._batch.to_tensor(self._columns_of(self._fixed))
        is_fixed = functional.pad(possible_numbers(scenes), (len(FixedWords._fields), 0), value=True)
        is_possible = (listed.index_add(1, fixed_columns, is_fixed.to(listed)) > 0) | is_term
        return chances.index_add(1, fixed_columns, answers.fixed), is_possible

    def _columns_of(self, texts: Iterable[str]) -> np.ndarray:
        columns = []
        for text in texts:
            column = self._vocabulary.answer_id(text)
            columns.append(
                column if column >= 0 else len(self._vocabulary.answers) + self.more.answer_id(text)
            )
        return np.array(columns, np.int64)

    def _widened(self, of_listed: Tensor) -> Tensor:
        return functional.pad(of_listed, (0, len(self.more.answers)))
