"""How often the 95% interval of an accuracy, or of a difference, covers the truth, on synthetic groups."""

import argparse
from itertools import product

import numpy as np

from dcgcn_pyg.evaluation.significance import SIGNIFICANCE, difference, score_interval
from experiments.reporting import RESULTS, markdown_table, publish

GROUPS, ACCURACIES = (20, 40, 100), (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
CORRELATIONS, SPREADS = (0.03, 0.1, 0.3), (0.0, 0.8)
# For differences: the share of questions that only one system gets right, and the first's share of those.
DISAGREEMENTS, WIN_SHARES = (0.02, 0.1, 0.3), (0.5, 0.65, 0.9)


def coverage(groups: int, accuracy: float, correlation: float, spread: float, repeats: int) -> float:
    """In percent. Each group has its own accuracy, and `spread` is the deviation of its size's logarithm."""
    random, weight, covered = np.random.default_rng(0), 1 / correlation - 1, 0
    for _ in range(repeats):
        clusters = np.arange(groups).repeat(np.ceil(random.lognormal(2.3, spread, groups)).astype(int))
        ease = random.beta(accuracy * weight, (1 - accuracy) * weight, groups)
        low, high = score_interval(1.0 * (random.random(len(clusters)) < ease[clusters]), clusters)
        covered += low <= accuracy <= high
    return 100 * covered / repeats


def difference_coverage(
    groups: int, disagreement: float, win_share: float, correlation: float, spread: float, repeats: int
) -> tuple[float, int]:
    """In percent, and how often the interval and the p-value disagreed. Each group has its own win share."""
    random = np.random.default_rng(0)
    weight = 1 / correlation - 1
    truth = 100 * disagreement * (2 * win_share - 1)
    covered = contradictions = 0
    for _ in range(repeats):
        clusters = np.arange(groups).repeat(np.ceil(random.lognormal(2.3, spread, groups)).astype(int))
        own_shares = random.beta(win_share * weight, (1 - win_share) * weight, groups)
        differs = random.random(len(clusters)) < disagreement
        wins = random.random(len(clusters)) < own_shares[clusters]
        found = difference(100.0 * (differs & wins)[None], 100.0 * (differs & ~wins)[None], clusters)
        covered += found.low <= truth <= found.high
        contradictions += (found.p_value < SIGNIFICANCE) == (found.low <= 0 <= found.high)
    return 100 * covered / repeats, contradictions


def difference_rows(repeats: int) -> list[list[object]]:
    rows: list[list[object]] = []
    for disagreement in DISAGREEMENTS:
        settings = product(GROUPS, [disagreement], WIN_SHARES, CORRELATIONS[-1:], SPREADS)
        found, contradictions = np.array([difference_coverage(*each, repeats) for each in settings]).T
        extremes = f"{min(found):.1f} to {max(found):.1f}"
        rows.append([f"{disagreement:.0%}", f"{found.mean():.1f}", extremes, int(contradictions.sum())])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2_000)
    repeats, rows = parser.parse_args().repeats, []
    for accuracy in ACCURACIES:
        settings = product(GROUPS, [accuracy], CORRELATIONS, SPREADS)
        found = np.array([coverage(*setting, repeats) for setting in settings])
        within = f"{((found >= 93) & (found <= 97)).sum()} of {len(found)}"
        rows.append(
            [f"{accuracy:.0%}", f"{found.mean():.1f}", f"{min(found):.1f} to {max(found):.1f}", within]
        )
    publish(
        RESULTS / "interval_coverage.md",
        "The intervals' coverage",
        f"The percentage of {repeats:,} synthetic test sets whose 95% interval covers the true accuracy. The "
        f"settings combine {GROUPS[0]} to {GROUPS[-1]} groups, correlations within a group from "
        f"{CORRELATIONS[0]} to {CORRELATIONS[-1]}, and groups of 10 questions "
        "or of sizes that differ some twentyfold.",
        markdown_table(["accuracy", "mean coverage", "range", "settings within 93 to 97"], rows),
        f"The same for the difference between two systems, with {repeats // 4:,} test sets in each setting. "
        f"The first system wins {WIN_SHARES[0]:.0%} to {WIN_SHARES[-1]:.0%} of the questions on which they "
        f"differ, with a correlation of {CORRELATIONS[-1]} within a group. A contradiction is a p-value "
        "below 0.05 with an interval that holds zero, or the reverse.",
        markdown_table(
            ["questions that differ", "mean coverage", "range", "contradictions"],
            difference_rows(repeats // 4),
        ),
    )


if __name__ == "__main__":
    main()
