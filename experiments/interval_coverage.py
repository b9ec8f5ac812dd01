"""How often the 95% interval of an accuracy covers the truth, on synthetic questions that come in groups."""

import argparse
from itertools import product

import numpy as np

from dcgcn_pyg.evaluation.significance import score_interval
from experiments.reporting import RESULTS, markdown_table, publish

GROUPS, ACCURACIES = (20, 40, 100), (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
CORRELATIONS, SPREADS = (0.03, 0.1, 0.3), (0.0, 0.8)


def coverage(groups: int, accuracy: float, correlation: float, spread: float, repeats: int) -> float:
    """In percent. Each group has its own accuracy, and `spread` is the deviation of its size's logarithm."""
    random, weight, covered = np.random.default_rng(0), 1 / correlation - 1, 0
    for _ in range(repeats):
        clusters = np.arange(groups).repeat(np.ceil(random.lognormal(2.3, spread, groups)).astype(int))
        ease = random.beta(accuracy * weight, (1 - accuracy) * weight, groups)
        low, high = score_interval(1.0 * (random.random(len(clusters)) < ease[clusters]), clusters)
        covered += low <= accuracy <= high
    return 100 * covered / repeats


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
    )


if __name__ == "__main__":
    main()
