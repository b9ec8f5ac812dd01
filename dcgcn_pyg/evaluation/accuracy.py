"""VQA accuracy."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import fsum, nan
from typing import Any, NamedTuple

import numpy as np

from dcgcn_pyg.data.answers import FULL_PANEL, Reference, clean_punctuation, clean_spaces, credit, normalize


class Results(NamedTuple):
    """One system's answers, beside what they are scored against. Each has an entry for every question."""

    question_ids: Sequence[int | str]
    image_ids: Sequence[str | None]
    answers: Sequence[str]
    references: Sequence[Reference]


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


def question_scores(
    answers: Iterable[str], references: Iterable[Reference], rule: str = "2021"
) -> np.ndarray:
    """From 0 to 1, and NaN for a question that has no answers."""
    pairs = zip(answers, references, strict=True)
    return np.array([_earned(answer, given, rule) if given.answers else nan for answer, given in pairs])


def _earned(answer: str, given: Reference, rule: str) -> float:
    return float(answer in given.answers) if given.is_exact else score(answer, given.answers, rule)


def mean_scores(runs: Sequence[Results], rule: str) -> np.ndarray:
    """Each question's mean score over several systems."""
    return np.mean([question_scores(run.answers, run.references, rule) for run in runs], axis=0)


def percent(scores: np.ndarray) -> float | None:
    """Over the questions that are scored, if there are any."""
    scored = scores[~np.isnan(scores)]
    return round(100 * fsum(scored) / len(scored), 2) if len(scored) else None


def accuracy_report(
    runs: Sequence[Results], rule: str = "2021", fields: Mapping[str, Sequence[str | None]] | None = None
) -> dict[str, Any]:
    """Percentages, as the mean over the runs. `fields` gives each question a value to group it by."""
    scores, references = mean_scores(runs, rule), runs[0].references
    report = {
        "accuracy": percent(scores),
        "questions": len(scores),
        "scored": int((~np.isnan(scores)).sum()),
        "rule": rule,
        "by_answer_type": _grouped(scores, (given.answer_type for given in references)),
        "by_question_type": _grouped(scores, (given.question_type for given in references)),
    }
    return report | (
        {"by": {name: _grouped(scores, values) for name, values in fields.items()}} if fields else {}
    )


def _grouped(scores: np.ndarray, values: Iterable[str | None]) -> dict[str, float | None]:
    rows = defaultdict(list)
    for row, (value, is_scored) in enumerate(zip(values, (~np.isnan(scores)).tolist(), strict=True)):
        if value and is_scored:
            rows[value].append(row)
    return {value: percent(scores[rows[value]]) for value in sorted(rows)}
