"""How sure a score or a difference is. Questions about one image hang together, so images are resampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.evaluation.accuracy import Results, mean_scores

RESAMPLES = 5_000


class Estimate(NamedTuple):
    mean: float
    low: float  # of a 95% percentile bootstrap
    high: float
    p_value: float  # two-sided, of the mean being zero, by flipping each image's sign at random


def scored_images(results: Results) -> tuple[list[int], list[str]]:
    """The rows of the questions that have answers, and their images."""
    rows = [row for row, reference in enumerate(results.references) if reference.is_scored]
    return rows, [results.image_ids[row] or f"unknown to question {row}" for row in rows]


def estimate(values: np.ndarray, image_ids: Sequence[str]) -> Estimate:
    """For the mean over questions. Seeded, so that it repeats."""
    image = np.unique(image_ids, return_inverse=True)[1]
    sums, counts, random = np.bincount(image, values), np.bincount(image), np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])
    flipped = np.array([sums @ random.choice([-1.0, 1.0], len(sums)) for _ in range(RESAMPLES)])
    as_extreme = (np.abs(flipped) >= abs(sums.sum()) - 1e-6).sum()
    return Estimate(float(values.mean()), float(low), float(high), float((1 + as_extreme) / (1 + RESAMPLES)))


def comparison(runs: Sequence[Results], others: Sequence[Results], rule: str) -> dict[str, object] | None:
    """Paired by question, each side as its mean over its runs. Positive where the first is better."""
    rows, image_ids = scored_images(runs[0])
    if not rows:
        return None
    ours, theirs = (100 * mean_scores(side, rule)[rows] for side in (runs, others))
    found = estimate(ours - theirs, image_ids)
    return {
        "accuracy": round(float(theirs.mean()), 2),
        "difference": round(found.mean, 2),
        "interval": [round(found.low, 2), round(found.high, 2)],
        "p_value": round(found.p_value, 4),
        "images": len(set(image_ids)),
    }
