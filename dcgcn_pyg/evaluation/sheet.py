"""Answers beside what they are scored against."""

from collections.abc import Sequence
from typing import NamedTuple

from dcgcn_pyg.evaluation.accuracy import Reference


class Sheet(NamedTuple):
    """Each has an entry for every question."""

    question_ids: Sequence[int | str]
    image_ids: Sequence[str | None]
    answers: Sequence[str]
    references: Sequence[Reference]
