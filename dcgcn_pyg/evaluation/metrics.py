"""What one answer earns, as each data set's authors define it."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import signature
from itertools import compress
from math import nan

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part
from dcgcn_preprocess.records.metrics import (
    ANLS,
    ANY,
    AOKVQA,
    GQA,
    MATCH,
    METRICS,
    RANGED_UNITS,
    RELAXED,
    RSVQA_HR,
    RSVQA_LR,
    SOFT,
    VIZWIZ,
    VQA,
    as_range,
)
from dcgcn_pyg.data.answers import clean_punctuation, clean_spaces, credit, normalize, plain

TITLES = {
    VQA: "VQA accuracy",
    MATCH: "exact match",
    ANY: "exact match with any answer",
    SOFT: "soft-label score",
    AOKVQA: "A-OKVQA direct answer",
    VIZWIZ: "VizWiz accuracy",
    GQA: "GQA accuracy",
    RELAXED: "relaxed accuracy",
    ANLS: "ANLS",
    RSVQA_LR: "RSVQA accuracy, with counts in ranges",
    RSVQA_HR: "RSVQA accuracy, with areas in ranges",
}


def register_metric(name: str) -> Callable[[Part], Part]:
    """Register a function that scores one prediction from 0 to 1, so that `--metric NAME` chooses it.

    If the function has a parameter `scores` or `rule`, it also gets the soft labels or the value of `--rule`.

    Example:
        # Save this as mine.py, and give dcgcn-eval `--plugin mine.py --metric initial`.
        from dcgcn_pyg import register_metric

        @register_metric("initial")
        def initial(prediction: str, answers: list[str]) -> float:
            return float(prediction[:1] == answers[0][:1])
    """
    return METRICS.register(name)


def earned(metric: str, prediction: str, answers: Sequence[str], scores: Sequence[float], rule: str) -> float:
    function, offered = METRICS[metric], {"scores": scores, "rule": rule}
    value = function(prediction, list(answers), **{name: offered[name] for name in _asked_for(function)})
    if not (hasattr(value, "__float__") and 0 <= value <= 1):
        problem = f"gave {value!r:.60} for the answer {prediction!r:.60}"
        raise InputError(f"metric {metric!r}", problem, "Return a number from 0 to 1.")
    return float(value)


@cache
def _asked_for(function: Callable[..., float]) -> list[str]:
    return [name for name in list(signature(function).parameters)[2:] if name in ("scores", "rule")]


def _matches_2017(prediction: str, answers: Sequence[str]) -> int:
    if len(set(answers)) > 1:
        answers = list(map(clean_punctuation, answers))
    return answers.count(normalize(prediction))


def _matches_2021(prediction: str, answers: Sequence[str]) -> int:
    distinct = set(map(clean_spaces, set(answers)))
    if len(distinct) > 1:
        return list(map(normalize, answers)).count(normalize(prediction))
    return len(answers) * (clean_spaces(prediction) in distinct)


RULES: dict[str, Callable[[str, Sequence[str]], int]] = {"2021": _matches_2021, "2017": _matches_2017}


@register_metric(VQA)
def vqa(prediction: str, answers: list[str], rule: str) -> float:
    """The official VQA accuracy, for ten answers: the mean of min(1, matches / 3), leaving out each person in
    turn. `--rule` picks the script's version, oddities included. The 2017 one normalises the prediction but
    hardly the answers, so `none` scores 0 against ten `none`. The 2021 one normalises both, but only where
    people disagreed, so `Black.` scores 0 against ten `black`.
    """
    return credit(RULES[rule](prediction, answers), len(answers))


@register_metric(VIZWIZ)
def vizwiz(prediction: str, answers: list[str]) -> float:
    """VizWiz's accuracy. It is `vqa` with only the prediction normalised. Some copies of its script leave
    nobody out, and give higher scores.
    """
    return credit(answers.count(normalize(prediction)), len(answers))


@register_metric(AOKVQA)
def aokvqa(prediction: str, answers: list[str]) -> float:
    """A-OKVQA's direct-answer accuracy: min(1, exact matches / 3), without the difficult questions. With
    `--multiple-choice`, the accuracy is the share of right choices.
    """
    return min(1, answers.count(prediction) / 3)


@register_metric(GQA)
def same_text(prediction: str, answers: list[str]) -> float:
    """GQA's accuracy, which needs exactly the same text, and counts only the balanced questions. The report
    adds the official `binary`, `open`, `consistency` and `distribution`.
    """
    return prediction in answers


@register_metric(MATCH)
def match(prediction: str, answers: list[str]) -> float:
    """The default for your own data. With one answer, a match scores 1. With two to nine, the score is min(1,
    matches / min(3, answers)), and with more it is counted as in `vqa`. A match ignores letter case, spacing,
    a final full stop, a leading article and hyphens inside words. It takes `two` and `2.0` as `2`, `1,000` as
    `1000`, and `true` as `yes`. Signs still count, so `B+` is not `B-`.
    """
    return credit(list(map(plain, answers)).count(plain(prediction)), len(answers))


@register_metric(ANY)
def match_any(prediction: str, answers: list[str]) -> float:
    """A match with any of the answers scores 1. Use it where a list holds alternatives, and not votes."""
    return plain(prediction) in map(plain, answers)


@register_metric(SOFT)
def soft(prediction: str, answers: list[str], scores: Sequence[float]) -> float:
    """The score that the file's soft labels give the prediction, or 0."""
    if len(scores) != len(answers):
        raise InputError("--metric soft", "needs answers with scores", "Choose another metric.")
    return max(compress(scores, (plain(answer) == plain(prediction) for answer in answers)), default=0.0)


@register_metric(RSVQA_LR)
def counts_in_ranges(prediction: str, answers: list[str]) -> float:
    """RSVQA's accuracy at low resolution. Counts are stored and compared as ranges: 1 to 10, 11 to 100, 101
    to 1,000, and more.
    """
    return _match_in_ranges(prediction, answers, RANGED_UNITS[RSVQA_LR])


@register_metric(RSVQA_HR)
def areas_in_ranges(prediction: str, answers: list[str]) -> float:
    """RSVQA's accuracy at high resolution. Areas are stored and compared in the same ranges."""
    return _match_in_ranges(prediction, answers, RANGED_UNITS[RSVQA_HR])


def _match_in_ranges(prediction: str, answers: list[str], unit: str) -> float:
    return match(as_range(plain(prediction), unit), [as_range(plain(answer), unit) for answer in answers])


@register_metric(RELAXED)
def relaxed(prediction: str, answers: list[str]) -> float:
    """ChartQA's relaxed accuracy (Masry et al., 2022). A number must be within 5%, and a text must match
    apart from letter case.
    """
    given = _number(prediction)
    return any(
        prediction.strip().lower() == answer.strip().lower()
        or abs(given - (right := _number(answer))) <= 0.05 * abs(right) < float("inf")
        for answer in answers
    )


def _number(text: str) -> float:
    """NaN for a text that is none. `50%` is 0.5."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        return nan


@register_metric(ANLS)
def anls(prediction: str, answers: list[str]) -> float:
    """The ANLS of DocVQA and InfographicVQA (Biten et al., 2019): 1 minus the normalised edit distance to the
    closest answer. A score below 0.5 becomes 0.
    """
    given, *right = (" ".join(text.lower().split()) for text in (prediction, *answers))
    # A text that is over twice as long as the other scores 0, and may be very long.
    close = [text for text in right if max(len(text), len(given)) <= 2 * min(len(text), len(given))]
    best = max((1 - _edits(given, text) / max(len(given), len(text), 1) for text in close), default=0)
    return best if best >= 0.5 else 0.0


def _edits(first: str, second: str) -> int:
    """Levenshtein's distance."""
    row = list(range(len(second) + 1))
    for done, letter in enumerate(first, 1):
        above, row = row, [done]
        for column, other in enumerate(second):
            row.append(min(above[column] + (letter != other), above[column + 1] + 1, row[-1] + 1))
    return row[-1]
