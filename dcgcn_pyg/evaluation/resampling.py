"""How sure a score or a difference is. Questions about one image hang together, so images are resampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.evaluation.accuracy import score
from dcgcn_pyg.evaluation.sheet import Sheet

RESAMPLES = 5_000


class Estimate(NamedTuple):
    mean: float
    low: float  # of a 95% percentile bootstrap
    high: float
    p_value: float  # two-sided, of the mean being zero, by flipping each image's sign at random


def question_scores(sheet: Sheet, rule: str) -> tuple[np.ndarray, list[str]]:
    """Of the questions that have answers: each one's score from 0 to 100, and its image."""
    rows = [row for row, reference in enumerate(sheet.references) if reference.answers]
    scores = [100 * score(sheet.answers[row], sheet.references[row].answers, rule) for row in rows]
    return np.array(scores), [sheet.image_ids[row] or f"unknown to question {row}" for row in rows]


def estimate(values: np.ndarray, image_ids: Sequence[str]) -> Estimate:
    """For the mean over questions. Seeded, so that it repeats."""
    image = np.unique(image_ids, return_inverse=True)[1]
    sums, counts, random = np.bincount(image, values), np.bincount(image), np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])
    flipped = np.array([sums @ random.choice([-1.0, 1.0], len(sums)) for _ in range(RESAMPLES)])
    as_extreme = (np.abs(flipped) >= abs(sums.sum()) - 1e-6).sum()
    return Estimate(float(values.mean()), float(low), float(high), float((1 + as_extreme) / (1 + RESAMPLES)))


def comparison(sheet: Sheet, other: Sheet, rule: str) -> dict[str, object] | None:
    """Two sheets of the same questions, paired. Positive where the first is better."""
    (ours, image_ids), (theirs, _) = question_scores(sheet, rule), question_scores(other, rule)
    if not image_ids:
        return None
    found = estimate(ours - theirs, image_ids)
    return {
        "accuracy": round(float(theirs.mean()), 2),
        "difference": round(found.mean, 2),
        "interval": [round(found.low, 2), round(found.high, 2)],
        "p_value": round(found.p_value, 4),
        "images": len(set(image_ids)),
    }
