"""How sure a score or a difference is.

The scores of questions about one image or one patient are correlated. So such a cluster of questions, and not
the single question, is the unit of sampling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from dcgcn_pyg.evaluation.accuracy import Results, mean_scores

RESAMPLES = 5_000
CONFIDENCE_PERCENT = 95
_UPPER_QUANTILE = 0.975  # A two-sided 95% interval leaves out 2.5% at each end.
_CAUTION = 0.3  # How far `score_interval` leans towards the worst case. Chosen by simulation.
_LARGEST_DIFFERENCE = 100  # in points
_ROUNDING_ERROR = 1e-6  # Sums that are this close count as equal.

Clusters = Sequence[str] | np.ndarray  # the label of each question's cluster


class Estimate(NamedTuple):
    mean: float
    low: float  # the ends of a 95% interval
    high: float
    p_value: float  # two-sided, of the mean being zero, by flipping each cluster's sign at random


def clusters_of(results: Results) -> np.ndarray:
    """The number of each question's cluster: its group if the results have groups, and otherwise its image.

    A question whose image is unknown is a cluster of its own.
    """
    labels = results.clusters or [image or f"unknown to {row}" for row, image in enumerate(results.image_ids)]
    number_of_label = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.array([number_of_label[label] for label in labels])


def score_interval(scores: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    """The 95% interval of the mean of scores from 0 to 1.

    This is Wilson's interval, for as many independent questions as would give the variance that the clusters
    show (Korn and Graubard, 1998). Percentiles of a bootstrap are too narrow with few clusters, or near 0
    or 1.
    """
    sums, counts = _cluster_totals(scores, clusters)
    if len(sums) < 2:
        return 0.0, 1.0
    mean = float(scores.mean())
    variance, effective_clusters = _variance_of_mean(sums, counts)
    t_squared = _t_quantile(effective_clusters, _UPPER_QUANTILE) ** 2

    # `spread` is z^2 / n in Wilson's formula. In the worst case each cluster is all right or all wrong, and
    # n is then the number of clusters.
    clusters_with_errors = (sums < counts).sum()
    clusters_with_credit = (sums > 0).sum()
    telling_clusters = min(clusters_with_errors, clusters_with_credit)
    if telling_clusters == 0:  # Every score is 0, or every score is 1, so the data shows no variance.
        spread = t_squared * (1 / effective_clusters)
    else:
        # A few clusters with errors cannot show how errors gather. The fewer, the more the worst case counts.
        worst_case_weight = _CAUTION / (_CAUTION + telling_clusters**2)
        question_variance = mean * (1 - mean)
        observed = variance / question_variance  # 1 / n, as the clusters show it
        blended = (1 - worst_case_weight) * observed + worst_case_weight / effective_clusters
        spread = max(t_squared * blended, _independent_half_width(scores) ** 2 / question_variance)
    return _wilson_interval(mean, spread)


def _wilson_interval(mean: float, spread: float) -> tuple[float, float]:
    """`spread` is z^2 / n, for the quantile z and n independent questions."""
    centre = mean + spread / 2
    half_width = (spread * mean * (1 - mean) + spread**2 / 4) ** 0.5
    low = (centre - half_width) / (1 + spread)
    high = (centre + half_width) / (1 + spread)
    return max(float(low), 0.0), min(float(high), 1.0)


def estimate(values: np.ndarray, clusters: Clusters, seed_means: Sequence[np.ndarray] = ()) -> Estimate:
    """Estimate the mean of `values`, which are each question's difference in points between two systems.

    `seed_means` has each system's mean score under each of its seeds. The resampling is seeded, so the same
    values always give the same estimate.
    """
    sums, counts = _cluster_totals(values, clusters)
    mean = float(values.mean())
    random = np.random.default_rng(0)

    # If the systems were equally good, each cluster's difference could as well have the other sign.
    flipped_totals = np.array([sums @ random.choice([-1.0, 1.0], len(sums)) for _ in range(RESAMPLES)])
    seed_noise = _seed_noise(seed_means, random)
    totals_by_chance = flipped_totals + seed_noise * len(values)
    as_extreme = (np.abs(totals_by_chance) >= abs(sums.sum()) - _ROUNDING_ERROR).sum()
    p_value = float((1 + as_extreme) / (1 + RESAMPLES))

    if len(sums) > 1:
        variance, effective_clusters = _variance_of_mean(sums, counts)
        evenly_spaced = (np.arange(RESAMPLES) + 0.5) / RESAMPLES
        sampling_noise = variance**0.5 * _t_quantile(effective_clusters, evenly_spaced)
        half_width = float(np.percentile(np.abs(sampling_noise + seed_noise), CONFIDENCE_PERCENT))
        half_width = max(half_width, _independent_half_width(values))
    elif values.any():  # One cluster says nothing about others, so the interval covers every difference.
        half_width = 2.0 * _LARGEST_DIFFERENCE
    else:
        half_width = 0.0
    low = max(mean - half_width, -_LARGEST_DIFFERENCE)
    high = min(mean + half_width, _LARGEST_DIFFERENCE)
    return Estimate(mean, low, high, p_value)


def _t_quantile(clusters: float, probability: float | np.ndarray) -> np.ndarray:
    """The quantile of Student's t distribution for a mean over this many clusters."""
    degrees_of_freedom = max(clusters - 1, 1)
    return stdtrit(degrees_of_freedom, probability)


def _independent_half_width(values: np.ndarray) -> float:
    """Half the interval's width if all questions were independent.

    No interval may be narrower, although a few clusters that agree by chance would suggest one.
    """
    return float(ndtri(_UPPER_QUANTILE) * values.std() / len(values) ** 0.5)


def _cluster_totals(values: np.ndarray, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's sum of values, and its number of questions."""
    _, cluster_of_question = np.unique(clusters, return_inverse=True)
    return np.bincount(cluster_of_question, weights=values), np.bincount(cluster_of_question)


def _variance_of_mean(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The variance of the mean (Bell and McCaffrey, 2002), and the effective number of clusters.

    The latter is how many clusters of equal size these clusters are worth (Kish, 1965).
    """
    shares = counts / counts.sum()
    residuals = (sums - shares * sums.sum()) / counts.sum()
    variance = (residuals**2 / (1 - shares)).sum()
    effective_clusters = 1 / (shares**2).sum()
    return float(variance), float(effective_clusters)


def _seed_noise(seed_means: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """`[RESAMPLES]` draws of what other seeds would add to the difference, from Welch's t distribution.

    A system with one run is taken to vary as the other system does.
    """
    repeated = [means for means in seed_means if len(means) > 1]
    if not any(np.ptp(means) for means in repeated):
        return np.zeros(RESAMPLES)
    run_variances = np.array([(means if len(means) > 1 else repeated[0]).var(ddof=1) for means in seed_means])
    variances = run_variances / [len(means) for means in seed_means]  # of each system's mean over its runs
    freedoms = np.array([len(means) - 1 for means in repeated])
    if len(repeated) > 1:
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()  # Welch-Satterthwaite
    else:
        degrees_of_freedom = freedoms[0]
    return variances.sum() ** 0.5 * random.standard_t(degrees_of_freedom, RESAMPLES)


def difference(ours: np.ndarray, theirs: np.ndarray, clusters: Clusters) -> Estimate:
    """Compare two systems' scores, `[seeds, questions]`, question by question. Positive favours ours."""
    per_question = ours.mean(axis=0) - theirs.mean(axis=0)
    seed_means = [ours.mean(axis=1), theirs.mean(axis=1)]
    return estimate(per_question, clusters, seed_means)


def comparison(runs: Sequence[Results], others: Sequence[Results], rule: str) -> dict[str, object] | None:
    """Compare one system's `runs` with another system's, for a report. None if no question is scored."""
    rows = [row for row, reference in enumerate(runs[0].references) if reference.is_scored]
    if not rows:
        return None

    def points(system: Sequence[Results]) -> np.ndarray:
        return 100 * np.stack([mean_scores([run], rule)[rows] for run in system])

    theirs = points(others)
    found = difference(points(runs), theirs, clusters_of(runs[0])[rows])
    images = clusters_of(runs[0]._replace(clusters=None))[rows]
    return {
        "accuracy": round(float(theirs.mean()), 2),
        "difference": round(found.mean, 2),
        "interval": [round(found.low, 2), round(found.high, 2)],
        "p_value": round(found.p_value, 4),
        "images": len(np.unique(images)),
        "covers_seeds": len(runs) > 1 and len(others) > 1,
    }
