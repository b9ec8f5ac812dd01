"""How sure a score or a difference is.

Questions about one image or one patient hang together, so such a cluster is the unit of sampling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from dcgcn_pyg.evaluation.accuracy import Results, mean_scores

RESAMPLES = 5_000
_CAUTION = 0.3  # Chosen by simulation: see `score_interval`.
Clusters = Sequence[str] | np.ndarray  # a label for each question


class Estimate(NamedTuple):
    mean: float
    low: float  # of a 95% interval
    high: float
    p_value: float  # two-sided, of the mean being zero, by flipping each cluster's sign at random


def clusters_of(results: Results) -> np.ndarray:
    """A number for each question."""
    labels = results.clusters or [image or f"unknown to {row}" for row, image in enumerate(results.image_ids)]
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])


def score_interval(scores: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    """The 95% interval of the mean of scores from 0 to 1.

    It is Wilson's, for as many independent questions as would give the variance that the clusters show (Korn
    and Graubard, 1998). Percentiles of a bootstrap are too narrow with few clusters, or near 0 or 1.
    """
    sums, counts = _totals(scores, clusters)
    if len(sums) < 2:
        return 0.0, 1.0
    mean, (variance, effective) = float(scores.mean()), _variance(sums, counts)
    # Where only a few clusters have errors, they cannot show how errors gather. The variance then leans
    # towards that of the worst case, in which each cluster is all right or all wrong.
    lean = _CAUTION / (_CAUTION + min((sums < counts).sum(), (sums > 0).sum()) ** 2)
    shown = variance / (mean * (1 - mean)) if lean < 1 else 0.0
    width = stdtrit(max(effective - 1, 1), 0.975) ** 2 * ((1 - lean) * shown + lean / effective)
    if lean < 1:
        width = max(width, _least_half(scores) ** 2 / (mean * (1 - mean)))
    half = (width * mean * (1 - mean) + width**2 / 4) ** 0.5
    low, high = ((mean + width / 2 + side * half) / (1 + width) for side in (-1, 1))
    return max(float(low), 0.0), min(float(high), 1.0)


def estimate(values: np.ndarray, clusters: Clusters, seed_means: Sequence[np.ndarray] = ()) -> Estimate:
    """For the mean over questions of a difference in points. Seeded, so that it repeats.

    `seed_means` has each system's mean score under each of its seeds.
    """
    (sums, counts), mean, random = _totals(values, clusters), float(values.mean()), np.random.default_rng(0)
    flipped = np.array([sums @ random.choice([-1.0, 1.0], len(sums)) for _ in range(RESAMPLES)])
    luck = _luck_of_seeds(seed_means, random)
    as_extreme = (np.abs(flipped + luck * len(values)) >= abs(sums.sum()) - 1e-6).sum()
    half = 200.0 * bool(values.any())  # One cluster says nothing about others.
    if len(sums) > 1:
        variance, effective = _variance(sums, counts)
        errors = variance**0.5 * stdtrit(max(effective - 1, 1), (np.arange(RESAMPLES) + 0.5) / RESAMPLES)
        half = max(float(np.percentile(np.abs(errors + luck), 95)), _least_half(values))
    p_value = float((1 + as_extreme) / (1 + RESAMPLES))
    return Estimate(mean, max(mean - half, -100), min(mean + half, 100), p_value)


def _least_half(values: np.ndarray) -> float:
    """Half the interval of independent questions. A few clusters may agree by chance, and prove no more."""
    return float(ndtri(0.975) * values.std() / len(values) ** 0.5)


def _totals(values: np.ndarray, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
    cluster = np.unique(clusters, return_inverse=True)[1]
    return np.bincount(cluster, values), np.bincount(cluster)


def _variance(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Of the mean (Bell and McCaffrey, 2002), and how many equal clusters these are worth (Kish, 1965)."""
    shares = counts / counts.sum()
    errors = (sums - shares * sums.sum()) / counts.sum()
    return float((errors**2 / (1 - shares)).sum()), float(1 / (shares**2).sum())


def _luck_of_seeds(sides: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """Draws of what other seeds would add to the difference, from Welch's t distribution.

    A side with one run is taken to vary as the other does.
    """
    known = [side for side in sides if len(side) > 1]
    if not any(np.ptp(side) for side in known):
        return np.zeros(RESAMPLES)
    variances = np.array([(side if len(side) > 1 else known[0]).var(ddof=1) / len(side) for side in sides])
    freedoms = np.array([len(side) - 1 for side in known])
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum() if known[1:] else freedoms[0]
    return variances.sum() ** 0.5 * random.standard_t(freedom, RESAMPLES)


def difference(ours: np.ndarray, theirs: np.ndarray, clusters: Clusters) -> Estimate:
    """Of scores `[seeds, questions]`, paired by question. Positive where ours are better."""
    return estimate(
        ours.mean(axis=0) - theirs.mean(axis=0), clusters, [ours.mean(axis=1), theirs.mean(axis=1)]
    )


def comparison(runs: Sequence[Results], others: Sequence[Results], rule: str) -> dict[str, object] | None:
    """Each side is one system's runs."""
    rows = [row for row, reference in enumerate(runs[0].references) if reference.is_scored]
    if not rows:
        return None
    ours, theirs = (
        100 * np.stack([mean_scores([run], rule)[rows] for run in side]) for side in (runs, others)
    )
    found = difference(ours, theirs, clusters_of(runs[0])[rows])
    return {
        "accuracy": round(float(theirs.mean()), 2),
        "difference": round(found.mean, 2),
        "interval": [round(found.low, 2), round(found.high, 2)],
        "p_value": round(found.p_value, 4),
        "images": len(np.unique(clusters_of(runs[0]._replace(clusters=None))[rows])),
        "covers_seeds": len(runs) > 1 and len(others) > 1,
    }
