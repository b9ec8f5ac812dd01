"""A study's plot, and its table with the published figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from dcgcn_pyg.evaluation.table import System, markdown, table_rows
from experiments.studies.catalogue import Row


def table(rows: Sequence[Row], systems: Sequence[System]) -> str:
    cells = table_rows([{**system, "name": row.name} for row, system in zip(rows, systems, strict=True)])
    published = ["" if row.published is None else f"{row.published:g}" for row in rows]
    if any(published):
        cells = [[*own, more] for own, more in zip(cells, ["Published", *published], strict=True)]
    return markdown(cells).rstrip()


def plot(title: str, rows: Sequence[Row], systems: Sequence[System]) -> Figure:
    first, *others = rows
    figure = Figure((8, 1.8 + 0.4 * len(others)), layout="constrained")
    axes, lines = figure.subplots(), np.arange(len(others))
    changes = [system["against_first"] for system in systems[1:]]
    mean, low, high = np.array([[each["difference"], *each["interval"]] for each in changes]).T
    axes.axvline(0, color="grey", linewidth=1)
    axes.hlines(lines, low, high)
    axes.plot(mean, lines, "o", label="measured here, with a 95% interval")
    published = np.array([row.published for row in rows], float)
    if not np.isnan(published[1:]).all():
        axes.plot(published[1:] - published[0], lines + 0.2, "D", label="published, on other data")
    axes.set_yticks(lines, [row.name for row in others])
    axes.set(title=title, xlabel=f"points of accuracy against: {first.name}", ylim=(len(others) - 0.4, -0.6))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
