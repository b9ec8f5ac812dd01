"""Whether the region that an explanation names matters more to the answer than another region does.

python -m experiments.hidden_regions builtin:photos RUN --questions val.jsonl --photos images
"""

import argparse
import json
from pathlib import Path
from random import Random

import numpy as np
from torch import nn

from dcgcn_preprocess.encoders.composed import NO_MATCH
from dcgcn_pyg import Predictor, VQABatch
from experiments.reporting import RESULTS, markdown_table, publish, run_label

ALL_ANSWERS = 1000
SUREST = 10  # The other region is one of so many first detections, which the detector is surest of.


def without_region(predictor: Predictor, photo: Path, question: str, region: int) -> dict[str, float]:
    """The answers' scores, best first, if the region has blank features and matches no phrase."""

    def hide(_: nn.Module, inputs: tuple[VQABatch]) -> None:
        features = inputs[0].features
        features[region] = 0
        features[region, -1] = NO_MATCH

    with predictor.model.register_forward_pre_hook(hide, prepend=True):
        return dict(predictor.ask(photo, question, top=ALL_ANSWERS))


def row_of(run: str, asked: list[tuple[Path, str]]) -> list[object]:
    predictor, rng = Predictor.load(run, device="cpu"), Random(0)
    losses, changes = [], []
    for photo, question in asked:
        shown = predictor.explain(photo, question)
        (drawing,) = shown.drawings
        marked = [outline.region for outline in drawing.outlines]
        others = [region for region in range(min(SUREST, len(shown.boxes))) if region not in marked]
        if not (marked and others):
            continue
        answer, score = shown.answers[0]
        hidden = [
            without_region(predictor, photo, question, each) for each in (marked[0], rng.choice(others))
        ]
        losses.append([score - scores.get(answer, 0) for scores in hidden])
        changes.append([next(iter(scores)) != answer for scores in hidden])
    return [
        run_label(run),
        len(losses),
        *(f"{share:.1%}" for share in np.mean(changes, axis=0)),
        *(f"{loss:.3f}" for loss in np.mean(losses, axis=0)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--questions", type=Path, required=True, help="GQA's, as lines of JSON")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--count", type=int, default=300, help="of questions to try")
    args = parser.parse_args()
    rows = Random(0).sample(list(map(json.loads, args.questions.read_text().splitlines())), args.count)
    asked = sorted((args.photos / f"{row['image_id']}.jpg", row["question"]) for row in rows)
    publish(
        RESULTS / "hidden_regions.md",
        "Hiding the region that an explanation names",
        f"Of {args.count} random GQA questions, those whose explanation marks a region are asked twice more: "
        f"without that region, and without a random other one of the {SUREST} surest detections. A region "
        "is hidden from the graph and from the trained model. BLIP still sees the whole photo.",
        markdown_table(
            [
                "Run",
                "Questions",
                "Answer changes: named",
                "Answer changes: other",
                "Score lost: named",
                "Score lost: other",
            ],
            [row_of(run, asked) for run in args.runs],
        ),
    )


if __name__ == "__main__":
    main()
