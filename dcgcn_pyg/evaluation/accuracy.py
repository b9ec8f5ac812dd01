"""Accuracy, as each data set's authors define it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import fsum, nan
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from dcgcn_preprocess.records import GQA, MATCH, VIZWIZ, VQA
from dcgcn_pyg.data.answers import FULL_PANEL, Reference, is_official, plain
from dcgcn_pyg.evaluation.metrics import RULES as RULES
from dcgcn_pyg.evaluation.metrics import TITLES, earned

CHOICE = "A-OKVQA multiple choice"  # in place of a reference's metric
AGREEMENT = "agreement with the answers"
BINS = 15


class Results(NamedTuple):
    """One system's answers, beside what they are scored against. Each has an entry for every question."""

    question_ids: Sequence[int | str]
    image_ids: Sequence[str | None]
    answers: Sequence[str]
    references: Sequence[Reference]
    confidences: Sequence[float] | None = None
    clusters: Sequence[str] | None = None  # Questions of one cluster are not independent. By default, images.

    def take(self, rows: Sequence[int]) -> "Results":
        columns: list[Any] = [column and [column[row] for row in rows] for column in self]
        return Results(*columns)


def main_answer(given: Reference) -> str:
    """The one with the highest score, or the commonest. Empty if there is none."""
    weights = dict(zip(given.answers, given.scores, strict=False)) or Counter(given.answers)
    return max(weights, key=weights.__getitem__, default="")


def score(prediction: str, given: Reference, rule: str = "2021") -> float:
    """From 0 to 1, or NaN for a question that is not scored."""
    if not given.is_scored:
        return nan
    metric = _metric(given, rule)
    return earned(GQA if metric == CHOICE else metric, prediction, given.answers, given.scores, rule)


def _metric(given: Reference, rule: str) -> str:
    """The official scripts are for ten answers. To ask for the older one says that the data is VQA's."""
    if given.metric in (VQA, VIZWIZ) and not is_official(given.metric, len(given.answers)):
        return MATCH
    return (
        VQA if given.metric == MATCH and rule == "2017" and len(given.answers) >= FULL_PANEL else given.metric
    )


def as_choices(references: Iterable[Reference]) -> list[Reference]:
    """Where a data set marks the right choice apart from people's answers, that alone counts."""
    return [
        given._replace(answers=[given.right_choice], metric=CHOICE) if given.right_choice else given
        for given in references
    ]


def question_scores(
    answers: Iterable[str], references: Iterable[Reference], rule: str = "2021"
) -> np.ndarray:
    return np.array([score(answer, given, rule) for answer, given in zip(answers, references, strict=True)])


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
    report: dict[str, Any] = {
        "accuracy": percent(scores),
        "questions": len(scores),
        "scored": int((~np.isnan(scores)).sum()),
        "metric": " and ".join(_metric_names(references, rule)) or None,
        "rule": rule,
        "by_answer_type": _grouped(scores, (given.answer_type for given in references)),
        "by_question_type": _grouped(scores, (given.question_type for given in references)),
    }
    report |= {
        kind: report["by_answer_type"][kind]
        for kind in ("open", "closed")
        if kind in report["by_answer_type"]
    }
    if any(given.right_choice for given in references):
        report |= _of_aokvqa(runs, report["accuracy"])
    return report | (
        {"by": {name: _grouped(scores, values) for name, values in fields.items()}} if fields else {}
    )


def headline(report: Mapping[str, Any]) -> str:
    """A score, what it counts and its metric. Only VQA's metric has a rule."""
    rule = f", {report['rule']} rule" * (TITLES[VQA] in report["metric"])
    return f"{report['accuracy']:.2f} on {report['scored']:,} questions ({report['metric']}{rule})"


def _metric_names(references: Sequence[Reference], rule: str) -> list[str]:
    used = {(_metric(given, rule), len(given.answers) > 1) for given in references if given.is_scored}
    used -= {(MATCH, False)} if (MATCH, True) in used else set()
    return sorted(
        {
            AGREEMENT if metric == MATCH and has_several else TITLES.get(metric, metric)
            for metric, has_several in used
        }
    )


def _of_aokvqa(runs: Sequence[Results], accuracy: float | None) -> dict[str, float | None]:
    """Free answers have a multiple-choice score too, if each is one of its question's choices."""
    references = runs[0].references
    if any(given.metric == CHOICE for given in references):
        return {"multiple_choice": accuracy}
    if any(
        answer not in given.choices
        for run in runs
        for answer, given in zip(run.answers, references, strict=True)
    ):
        return {"direct_answer": accuracy}
    chosen = mean_scores([run._replace(references=as_choices(references)) for run in runs], "2021")
    return {"direct_answer": accuracy, "multiple_choice": percent(chosen)}


def rows_by_value(scores: np.ndarray, values: Iterable[str | None]) -> dict[str, list[int]]:
    """Of the questions that are scored and have a value, in the values' order."""
    rows = defaultdict(list)
    for row, (value, is_scored) in enumerate(zip(values, (~np.isnan(scores)).tolist(), strict=True)):
        if value and is_scored:
            rows[value].append(row)
    return dict(sorted(rows.items()))


def _grouped(scores: np.ndarray, values: Iterable[str | None]) -> dict[str, float | None]:
    return {value: percent(scores[rows]) for value, rows in rows_by_value(scores, values).items()}


def macro_f1(results: Results, scores: np.ndarray) -> float:
    """From 0 to 1: the mean F1 of every answer that is right or given for some question.

    A question's right answer is its main one, or another of its answers if that was given for full marks.
    """
    hits, uses = Counter[str](), Counter[str]()
    for answer, given, earned_here in zip(results.answers, results.references, scores.tolist(), strict=True):
        if given.is_scored:
            said, right = plain(answer), plain(main_answer(given))
            if earned_here == 1:
                said = right = said if said in map(plain, given.answers) else right
            hits[right] += said == right and earned_here > 0
            uses.update((said, right))
    return fmean(2 * hits[answer] / count for answer, count in uses.items())


def calibration_error(confidences: Sequence[float], scores: np.ndarray) -> float:
    """The expected gap between confidence and score, from 0 to 1, in equal bins (Guo et al., 2017)."""
    is_scored = ~np.isnan(scores)
    sure = np.asarray(confidences)[is_scored]
    bins = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(sure)
    return float(np.abs(np.bincount(bins, sure - scores[is_scored])).sum() / len(sure))
