"""Gives each answer of either adviser a column of the logits, whether the run's list has it or not."""

from collections.abc import Iterable, Sequence

import numpy as np

from dcgcn_pyg import Plan, Vocabulary

MOST_COUNTED = 64  # The graph gives no higher count.
UNFINISHED = "…"  # It ends a text of the joint encoder that only starts an answer.
FIXED_WORDS = ("yes", "no", "left", "right", "top", "bottom", "above", "below")
_NUMBERS = tuple(map(str, range(MOST_COUNTED + 1)))
_SPELLED_OUT = dict(
    zip(
        _NUMBERS,
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
        strict=False,
    )
)


class AnswerList:
    """The run's listed answers, and then those that are added. Texts of one form share a column.

    An added count is in digits, unless the run's own answers spell small numbers out.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.num_listed = len(vocabulary.answers)
        self.texts = list(vocabulary.answers)
        self._vocabulary = vocabulary
        self._by_text: dict[str, int] = {}
        self._added_by_form: dict[str, int] = {}
        counts = (vocabulary.answers[at] for at in map(vocabulary.answer_id, _SPELLED_OUT) if at >= 0)
        self._spellings = {} if next(counts, "0")[0].isdecimal() else _SPELLED_OUT

    @property
    def more(self) -> list[str]:
        return self.texts[self.num_listed :]

    def columns_of(self, texts: Iterable[str]) -> np.ndarray:
        """It adds those that it lacks."""
        known = self._by_text
        return np.array([known[text] if text in known else self._look_up(text) for text in texts], np.int64)

    def _look_up(self, text: str) -> int:
        if (column := self._vocabulary.answer_id(text)) < 0:
            form = Vocabulary.answer_form(text)
            column = self._added_by_form.setdefault(form, len(self.texts))
            if column == len(self.texts):
                self.texts.append(self._spellings.get(form, form) if form.isdecimal() else text)
        self._by_text[text] = column
        return column


class Columns(AnswerList):
    """With every answer that the advisers may give to a batch's questions."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        names: Sequence[str],
        plans: Sequence[Plan],
        joint_answers: Sequence[Sequence[tuple[str, float]]],
    ) -> None:
        super().__init__(vocabulary)
        self.fixed_words = self.columns_of(FIXED_WORDS)
        self.numbers = self.columns_of(_NUMBERS)
        self.name_texts = tuple(names)
        self.names = self.columns_of(names)
        self.is_name = frozenset(self.names.tolist())
        self.options = [self.columns_of(plan.options) for plan in plans]
        self.joint = [
            self.columns_of(text for text, _ in own if not text.endswith(UNFINISHED)) for own in joint_answers
        ]
