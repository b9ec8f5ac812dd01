"""How a module says which rows of its weights stand for words, answers or relations."""

from typing import Literal, NamedTuple


class VocabularyAxis(NamedTuple):
    """An axis of a weight that has a row for each of a run's words, answers or relation types.

    `--init` matches these rows by their text. A row that the earlier run lacks keeps its first value.

    Attributes:
        weight: The weight's name in the `state_dict` of the module that declares it.
        rows: `"words"`, `"answers"` or `"relations"`. The relation types may repeat, such as once for each
            direction. An axis may stop after the first answers, or have further rows at its end. A weight
            that describes the training `"questions"` is not inherited.
        dim: The axis.
        start: How many other rows come first.
        keep: The value of a row that both runs have: the `"inherited"` one, this run's `"own"` first value,
            or the larger of the two with `"either"`, as for booleans and counts.
    """

    weight: str
    rows: Literal["words", "answers", "relations", "questions"]
    dim: int = 0
    start: int = 0
    keep: Literal["inherited", "own", "either"] = "inherited"
