"""One page on how a run did on a split."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dcgcn_preprocess.cache.reader import FeatureSet, Split
from dcgcn_preprocess.image_ids import canonical_image_id
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_pyg.asking.predictor import Predictor
from dcgcn_pyg.asking.scenes import Scene
from dcgcn_pyg.evaluation.accuracy import Reference, accuracy_report, score
from dcgcn_pyg.evaluation.sheet import Sheet
from dcgcn_pyg.explain.figures import panels
from dcgcn_pyg.explain.page import embedded, rendered
from dcgcn_pyg.explain.sheets import ACCENT, new_sheet
from dcgcn_pyg.training.checkpoint import EpochMetrics
from dcgcn_pyg.training.run import Run

CONFUSIONS = 12
EXAMPLES = 6
MOST_TYPES = 100
GALLERY_DPI = 80


class _Example(NamedTuple):
    question: str
    image_id: str
    answer: str
    expected: str | None
    picture: str | None


def report_page(
    run: Run,
    split: Split,
    images: FeatureSet,
    sheet: Sheet,
    rule: str,
    photos: Sequence[Path],
) -> str:
    """`sheet` has the run's answers to the split. The gallery draws those of `photos` that it needs."""
    scores = accuracy_report(sheet.answers, sheet.references, rule)
    photo_of = {canonical_image_id(path.name): path for path in photos}
    pairs = zip(sheet.answers, sheet.references, strict=True)
    credit = np.array(
        [score(answer, given.answers, rule) if given.answers else np.nan for answer, given in pairs]
    )
    confusions = Counter(
        (_expected(sheet.references[row]), sheet.answers[row]) for row in (credit == 0).nonzero()[0]
    )
    groups = {
        "Right answers": credit > 0.5,
        "Wrong answers": credit == 0,
        "Unscored answers": np.isnan(credit),
    }
    predictor, history, config = Predictor(run, "cpu", None), run.read_metrics(), run.config

    def examples(eligible: np.ndarray) -> Iterator[_Example]:
        for row in np.random.default_rng(0).permutation(eligible.nonzero()[0])[:EXAMPLES].tolist():
            record = split[row]
            photo = read_photo(photo_of[record.image_id]) if record.image_id in photo_of else None
            shown = predictor._explained(
                Scene(images.read([record.image_id]), photo, ""), record.text, record.tree
            )
            focus = [panel for panel in panels(shown) if panel.kind == "focus"]
            picture = embedded(focus[-1].figure(titled=False), GALLERY_DPI) if focus else None
            yield _Example(
                record.text, record.image_id, sheet.answers[row], _expected(sheet.references[row]), picture
            )

    return rendered(
        "report.html",
        run=run.folder.resolve().name,
        split=split.name,
        description=f"Model {config.model.__struct_config__.tag}, preset {config.preset}, "
        f"seed {config.seed}, trained on {config.data.train} with regions from {run.origin.features}.",
        scores=scores,
        curves=embedded(learning_curves(history)) if history else None,
        types={kind: _by_type(sheet, scores, kind) for kind in ("answer", "question")},
        confusions=confusions.most_common(CONFUSIONS),
        gallery={title: list(examples(eligible)) for title, eligible in groups.items()},
    )


def learning_curves(history: Sequence[EpochMetrics]) -> Figure:
    curves = {"training loss": [epoch.train_loss for epoch in history]}
    if any(epoch.val_accuracy is not None for epoch in history):
        curves["validation accuracy"] = [epoch.val_accuracy or 0 for epoch in history]
    with new_sheet(5 * len(curves), 2.8) as sheet:
        for axes, (title, values) in zip(
            sheet.subplots(1, len(curves), squeeze=False).flat, curves.items(), strict=True
        ):
            axes.plot([epoch.epoch for epoch in history], values, "o-", color=ACCENT, markersize=4)
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return sheet


def _by_type(sheet: Sheet, scores: Mapping[str, Any], kind: str) -> list[tuple[str, int, float]]:
    accuracy = scores[f"by_{kind}_type"]
    counts = Counter(getattr(given, f"{kind}_type") for given in sheet.references if given.answers)
    return [(name, count, accuracy[name]) for name, count in counts.most_common(MOST_TYPES) if name]


def _expected(reference: Reference) -> str | None:
    return Counter(reference.answers).most_common(1)[0][0] if reference.answers else None
