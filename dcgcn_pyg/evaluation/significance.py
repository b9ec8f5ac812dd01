"""How sure a score or a difference is.

The scores of questions about one image or one patient are correlated. So such a cluster of questions, and not
the single question, is the unit of sampling.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from dcgcn_pyg.evaluation.accuracy import Results, mean_scores

RESAMPLES = 5_000
SIGNIFICANCE = 0.05
_UPPER_QUANTILE = 0.975  # A two-sided 95% interval leaves out 2.5% at each end.
_CAUTION = 0.3  # How far `score_interval` leans towards the worst case. Chosen by simulation.
_LARGEST_DIFFERENCE = 100  # in points
_ROUNDING_ERROR = 1e-9  # Means that are this close count as equal.
_SIGNS_AT_ONCE = 2**20
_BISECTIONS = 50

Clusters = Sequence[str] | np.ndarray  # the label of each question's cluster
Test = Callable[[float], float]  # from a supposed difference to its two-sided p-value


class Estimate(NamedTuple):
    mean: float
    low: float  # the ends of a 95% interval
    high: float
    p_value: float  # two-sided, of the mean being zero. It is below 0.05 exactly if the interval lacks zero.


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

    One test gives both results: the interval holds every difference that the test does not reject, and the
    p-value is that of zero. `seed_means` has each system's mean score under each of its seeds. The resampling
    is seeded, so the same values always give the same estimate.
    """
    mean = float(values.mean())
    random = np.random.default_rng(0)
    seed_noise = _seed_noise(seed_means, random)
    if not (values.any() or seed_noise.any()):
        return Estimate(0.0, 0.0, 0.0, 1.0)
    by_clusters = _sign_flip_test(*_cluster_totals(values, clusters), seed_noise, random)
    by_questions = _independent_test(values)

    def p_value(supposed: float) -> float:
        return max(by_clusters(supposed), by_questions(supposed))

    low = _last_accepted(p_value, mean, -_LARGEST_DIFFERENCE)
    high = _last_accepted(p_value, mean, _LARGEST_DIFFERENCE)
    return Estimate(mean, low, high, p_value(0))


def _sign_flip_test(
    sums: np.ndarray, counts: np.ndarray, seed_noise: np.ndarray, random: np.random.Generator
) -> Test:
    """If a supposed difference were true, each cluster could as well lie on the other side of it."""
    shares = np.stack([sums, counts], axis=1) / counts.sum()  # [clusters, 2]
    at_once = max(_SIGNS_AT_ONCE // len(sums), 1)
    parts = []
    for start in range(0, RESAMPLES, at_once):
        is_flipped = random.integers(2, size=(min(at_once, RESAMPLES - start), len(sums)), dtype=bool)
        parts.append((1.0 - 2.0 * is_flipped) @ shares)
    flipped_means, flipped_weights = np.concatenate(parts).T  # [RESAMPLES] each
    mean = sums.sum() / counts.sum()

    def p_value(supposed: float) -> float:
        by_chance = flipped_means - supposed * flipped_weights + seed_noise
        as_extreme = (np.abs(by_chance) >= abs(mean - supposed) - _ROUNDING_ERROR).sum()
        return float((1 + as_extreme) / (1 + RESAMPLES))

    return p_value


def _independent_test(values: np.ndarray) -> Test:
    """The test if all questions were independent. A few clusters that agree by chance cannot be surer.

    Its variance is at least that of the fewest disagreements that give the supposed difference, as in
    Wilson's interval. Otherwise two systems that seldom disagree would get too narrow an interval.
    """
    mean = values.mean()
    variance = values.var()
    disagreement = np.square(values).sum() / np.abs(values).sum() if values.any() else 0.0  # its usual size

    def p_value(supposed: float) -> float:
        least_variance = disagreement * abs(supposed) - supposed**2
        error = (max(variance, least_variance) / len(values)) ** 0.5
        return float(2 * ndtr(-abs(mean - supposed) / max(error, _ROUNDING_ERROR)))

    return p_value


def _last_accepted(test: Test, mean: float, limit: float) -> float:
    """The end of the interval on the way from the mean to the limit, by bisection."""
    if test(limit) >= SIGNIFICANCE:
        return float(limit)
    accepted = mean
    rejected = limit
    # Zero is tried first, so that the end lies on the right side of it however close it is.
    tried = 0.0 if mean * limit < 0 else (accepted + rejected) / 2
    for _ in range(_BISECTIONS):
        if test(tried) >= SIGNIFICANCE:
            accepted = tried
        else:
            rejected = tried
        tried = (accepted + rejected) / 2
    return accepted


def _rounded(value: float, decimals: int, not_onto: float) -> float:
    """A value on one side of the threshold stays there, by the last decimal if need be."""
    rounded = round(value, decimals)
    if rounded == not_onto and abs(value - not_onto) > 0:
        return round(not_onto + float(np.sign(value - not_onto)) * 10**-decimals, decimals)
    return rounded


def _t_quantile(clusters: float, probability: float) -> float:
    """The quantile of Student's t distribution for a mean over this many clusters."""
    degrees_of_freedom = max(clusters - 1, 1)
    return float(stdtrit(degrees_of_freedom, probability))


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
        "interval": [_rounded(found.low, 2, not_onto=0), _rounded(found.high, 2, not_onto=0)],
        "p_value": _rounded(found.p_value, 4, not_onto=SIGNIFICANCE),
        "images": len(np.unique(images)),
        "covers_seeds": len(runs) > 1 and len(others) > 1,
    }
