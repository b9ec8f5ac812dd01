"""A study's table and plot."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dcgcn_pyg.evaluation.resampling import Estimate, estimate, question_scores
from dcgcn_pyg.evaluation.sheet import Sheet
from dcgcn_pyg.evaluation.wups import THRESHOLDS, Similarity, wups_report
from experiments.reporting import markdown_table
from experiments.studies.catalogue import Row


class Outcome(NamedTuple):
    row: Row
    by_seed: np.ndarray
    accuracy: Estimate
    details: dict[str, float]  # each answer type's accuracy, then WUPS
    change: Estimate  # from the first row


def outcomes(sheets: dict[Row, list[Sheet]], similarity: Similarity | None) -> list[Outcome]:
    """A question's score is its mean over the row's seeds."""
    first = next(iter(sheets.values()))[0]
    image_ids = question_scores(first, "2021")[1]
    types = np.array([reference.answer_type or "" for reference in first.references if reference.answers])
    scores = {
        row: np.stack([question_scores(sheet, "2021")[0] for sheet in seeds]) for row, seeds in sheets.items()
    }
    baseline = next(iter(scores.values())).mean(axis=0)
    return [
        Outcome(
            row,
            values.mean(axis=1),
            estimate(values.mean(axis=0), image_ids),
            {kind: values[:, types == kind].mean() for kind in np.unique(types[types != ""])}
            | (_mean_wups(sheets[row], similarity) if similarity else {}),
            estimate(values.mean(axis=0) - baseline, image_ids),
        )
        for row, values in scores.items()
    ]


def _mean_wups(seeds: Sequence[Sheet], similarity: Similarity) -> dict[str, float]:
    reports = [wups_report(sheet, similarity) for sheet in seeds]
    return {f"WUPS {level}": fmean(each[f"wups_{level}"] for each in reports) for level in THRESHOLDS}


def table(found: Sequence[Outcome]) -> str:
    def cells(outcome: Outcome) -> list[str]:
        change = "{:+.1f} ({:+.1f} to {:+.1f}), p = {:.4f}".format(*outcome.change)
        return [
            outcome.row.name,
            "{:.1f} ({:.1f} to {:.1f})".format(*outcome.accuracy),
            ", ".join(f"{score:.1f}" for score in outcome.by_seed),
            *(f"{score:.1f}" for score in outcome.details.values()),
            "" if outcome is found[0] else change,
            "" if outcome.row.published is None else f"{outcome.row.published:g}",
        ]

    header = ["", "accuracy", "each seed", *found[0].details, "against the first row", "published"]
    end = None if any(outcome.row.published is not None for outcome in found) else -1
    return markdown_table(header[:end], (cells(outcome)[:end] for outcome in found))


def plot(title: str, found: Sequence[Outcome]) -> Figure:
    first, *others = found
    figure = Figure((8, 1.8 + 0.4 * len(others)), layout="constrained")
    axes, lines = figure.subplots(), np.arange(len(others))
    mean, low, high, _ = np.array([outcome.change for outcome in others]).T
    axes.axvline(0, color="grey", linewidth=1)
    axes.hlines(lines, low, high)
    axes.plot(mean, lines, "o", label="measured here, with a 95% interval")
    published = np.array([outcome.row.published for outcome in found], float)
    if not np.isnan(published[1:]).all():
        axes.plot(published[1:] - published[0], lines + 0.2, "D", label="published, on other data")
    axes.set_yticks(lines, [outcome.row.name for outcome in others])
    axes.set(
        title=title, xlabel=f"points of accuracy against: {first.row.name}", ylim=(len(others) - 0.4, -0.6)
    )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
