"""VQA accuracy."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import fsum
from typing import Any, NamedTuple

from dcgcn_pyg.evaluation.normalize import clean_punctuation, clean_spaces, normalize

FULL_PANEL = 10


class Reference(NamedTuple):
    answers: Sequence[str]
    answer_type: str | None = None
    question_type: str | None = None


def credit(matches: int, answers: int) -> float:
    """What an answer scores, from 0 to 1, when `matches` of a question's `answers` agree with it."""
    if answers < FULL_PANEL:
        return min(1.0, matches / min(3, answers))
    # Each person is left out in turn, and three of the others give full marks.
    return (matches * min(3, matches - 1) + (answers - matches) * min(3, matches)) / (3 * answers)


def _matches_normalized(prediction: str, answers: Sequence[str]) -> int:
    return list(map(normalize, answers)).count(normalize(prediction))


def _matches_2017(prediction: str, answers: Sequence[str]) -> int:
    if len(set(answers)) > 1:
        answers = list(map(clean_punctuation, answers))
    return answers.count(normalize(prediction))


def _matches_2021(prediction: str, answers: Sequence[str]) -> int:
    distinct = set(map(clean_spaces, set(answers)))
    if len(distinct) > 1:
        return _matches_normalized(prediction, answers)
    return len(answers) * (clean_spaces(prediction) in distinct)


RULES: dict[str, Callable[[str, Sequence[str]], int]] = {"2021": _matches_2021, "2017": _matches_2017}


def score(prediction: str, answers: Sequence[str], rule: str = "2021") -> float:
    """From 0 to 1. The official rules are for ten answers; with fewer, both sides are always normalised."""
    count_matches = RULES[rule] if len(answers) >= FULL_PANEL else _matches_normalized
    return credit(count_matches(prediction, answers), len(answers))


def accuracy_report(
    predictions: Iterable[str], references: Iterable[Reference], rule: str = "2021"
) -> dict[str, Any]:
    """Percentages over the questions that have answers. With no such question, `accuracy` is None."""
    scores: list[float] = []
    by_answer_type, by_question_type = defaultdict(list), defaultdict(list)
    questions = 0
    for prediction, reference in zip(predictions, references, strict=True):
        questions += 1
        if reference.answers:
            scores.append(score(prediction, reference.answers, rule))
            by_answer_type[reference.answer_type].append(scores[-1])
            by_question_type[reference.question_type].append(scores[-1])
    return {
        "accuracy": _percent(scores) if scores else None,
        "questions": questions,
        "scored": len(scores),
        "rule": rule,
        "by_answer_type": _percent_by_type(by_answer_type),
        "by_question_type": _percent_by_type(by_question_type),
    }


def _percent(scores: list[float]) -> float:
    return round(100 * fsum(scores) / len(scores), 2)


def _percent_by_type(scores: dict[str | None, list[float]]) -> dict[str, float]:
    return {kind: _percent(scores[kind]) for kind in sorted(filter(None, scores))}
