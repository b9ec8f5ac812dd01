"""One page on how a run did on a split."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.data.example import Example
from dcgcn_pyg.evaluation.accuracy import Results, headline, question_scores
from dcgcn_pyg.explain.cautions import all_cautions
from dcgcn_pyg.explain.figures import OWN, STEP, Panel, panels
from dcgcn_pyg.explain.page import embedded, rendered
from dcgcn_pyg.explain.sheet import NORMAL, ORANGE, Sheet
from dcgcn_pyg.runs.checkpoint import EpochMetrics
from dcgcn_pyg.runs.folder import Run

CONFUSIONS = 12
EXAMPLES = 6
MOST_TYPES = 100
GALLERY_DPI = 115


def report_page(
    run: Run,
    split: str,
    results: Results,
    scores: Mapping[str, Any],
    examples: Callable[[set[int]], Mapping[int, Example]],
) -> str:
    """`results` has the run's answers, `scores` is what `evaluate` found, and `examples` explains rows."""
    credit = question_scores(results.answers, results.references, scores["rule"])
    confusions = Counter(
        (_expected(results.references[row]), results.answers[row]) for row in (credit == 0).nonzero()[0]
    )
    groups = {
        "Right answers": credit > 0.5,
        "Wrong answers": credit == 0,
        "Unscored answers": np.isnan(credit),
    }
    drawn = {
        title: np.random.default_rng(0).permutation(eligible.nonzero()[0])[:EXAMPLES].tolist()
        for title, eligible in groups.items()
    }
    shown = examples(set().union(*drawn.values()))

    def card(row: int) -> dict[str, Any]:
        panel = _card_panel(shown[row])
        return {
            "question": shown[row].question,
            "image_id": results.image_ids[row],
            "answer": results.answers[row],
            "expected": _expected(results.references[row]),
            "cautions": all_cautions(shown[row]),
            "texts": [drawing.text for drawing in shown[row].drawings if drawing.text],
            "picture": embedded(panel.figure(titled=False), GALLERY_DPI) if panel else None,
        }

    return rendered(
        "report.html",
        run=run.name if run.is_builtin else run.folder.resolve().name,
        split=split,
        description=_description(run),
        scores=scores,
        headline=headline,
        most_groups=MOST_TYPES,
        curves={title: embedded(figure) for title, figure in learning_curves(run.read_metrics()).items()},
        types={kind: _by_type(results, scores, kind) for kind in ("answer", "question")},
        confusions=confusions.most_common(CONFUSIONS),
        gallery={title: list(map(card, rows)) for title, rows in drawn.items()},
    )


def _description(run: Run) -> str:
    config = run.config
    if run.is_builtin:
        return f"Model {config.model['name']}, with weights that come with dcgcn-pyg."
    return (
        f"Model {config.model['name']}, preset {config.preset}, "
        f"seed {config.seed}, trained on {config.data.train} with regions from {run.origin.features}."
    )


def _card_panel(shown: Example) -> Panel | None:
    """The one figure that best shows what the answer is about. Failing that, it is the scene."""
    every = list(filter(None, (panel.without_text(shown) for panel in panels(shown))))
    for kind in (OWN, "focus", STEP, "scene"):
        if found := [panel for panel in every if panel.kind == kind]:
            return found[-1]
    return None


def learning_curves(history: Sequence[EpochMetrics]) -> dict[str, Figure]:
    curves = {
        "training loss": {epoch.epoch: epoch.train_loss for epoch in history},
        "validation accuracy": {
            epoch.epoch: epoch.val_accuracy for epoch in history if epoch.val_accuracy is not None
        },
    }
    return {title: _curve(title, values) for title, values in curves.items() if values}


def _curve(title: str, by_epoch: Mapping[int, float]) -> Figure:
    figure = Sheet((3.33, 1.9))
    axes = figure.add_axes((0.19, 0.21, 0.77, 0.72))
    axes.plot(list(by_epoch), list(by_epoch.values()), "o-", color=ORANGE, markersize=2.5, linewidth=1)
    axes.set_xlabel("epoch", size=NORMAL)
    axes.set_ylabel(title, size=NORMAL)
    axes.tick_params(labelsize=NORMAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure


def _by_type(results: Results, scores: Mapping[str, Any], kind: str) -> list[tuple[str, int, float]]:
    accuracy = scores[f"by_{kind}_type"]
    counts = Counter(getattr(given, f"{kind}_type") for given in results.references if given.answers)
    return [(name, count, accuracy[name]) for name, count in counts.most_common(MOST_TYPES) if name]


def _expected(reference: Reference) -> str | None:
    return Counter(reference.answers).most_common(1)[0][0] if reference.answers else None
