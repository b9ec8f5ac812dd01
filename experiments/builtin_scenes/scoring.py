"""Scores a run on the questions in `questions/`, which models wrote without sight of `wordings.txt`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dcgcn_pyg import InputError, Predictor, Vocabulary
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.evaluation.calibration import LEADERS

FOLDER = Path(__file__).with_name("questions")
SETS = ("dev", "practice", "varied", "calibration", "test")
SURE = 0.8
UNANSWERABLE = "unanswerable"


class Result(NamedTuple):
    scene: str
    question: str
    kind: str
    expected: str | None
    answers: list[Answer]  # It is empty if the question was refused.

    @property
    def is_right(self) -> bool:
        if self.expected is None or not self.answers:
            return False
        return Vocabulary.answer_form(self.answers[0].answer) == Vocabulary.answer_form(self.expected)

    @property
    def is_surely_wrong(self) -> bool:
        return bool(self.answers) and self.answers[0].score >= SURE and not self.is_right


def rows_of(name: str, part: str) -> list[dict[str, Any]]:
    lines = (FOLDER / f"{name}_{part}.jsonl").read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines))


def results_of(predictor: Predictor, name: str) -> list[Result]:
    scenes = {scene["image_id"]: scene for scene in rows_of(name, "scenes")}
    results = []
    for row in (*rows_of(name, "questions"), *rows_of(name, UNANSWERABLE)):
        try:
            answers = predictor.ask(scenes[row["image_id"]], row["question"], top=LEADERS)
        except InputError:
            answers = []
        kind = row.get("kind", UNANSWERABLE)
        results.append(Result(row["image_id"], row["question"], kind, row.get("answer"), answers))
    return results


def table(results: Sequence[Result]) -> str:
    answerable = [each for each in results if each.kind != UNANSWERABLE]
    groups = {"all answerable": answerable}
    groups |= {
        kind: [each for each in results if each.kind == kind] for kind in sorted({r.kind for r in results})
    }
    lines = [f"| kind | questions | right, % | wrong at {SURE} or more, % |", "|---|---|---|---|"]
    for kind, own in groups.items():
        right = "" if kind == UNANSWERABLE else f"{100 * fmean(each.is_right for each in own):.1f}"
        lines.append(
            f"| {kind} | {len(own)} | {right} | {100 * fmean(each.is_surely_wrong for each in own):.1f} |"
        )
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.builtin_scenes.scoring", description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--run", default="builtin:scenes")
    parser.add_argument("--errors", action="store_true", help="also list the wrong answers")
    options = parser.parse_args(arguments)
    predictor = Predictor.load(options.run)
    for name in options.sets:
        results = results_of(predictor, name)
        print(f"## {name}\n\n{table(results)}\n")
        for each in results if options.errors else ():
            if each.is_surely_wrong or not (each.is_right or each.kind == UNANSWERABLE):
                given = (
                    f"{each.answers[0].answer} ({each.answers[0].score:.2f})" if each.answers else "refused"
                )
                print(f"- {each.scene}: {each.question} -> {given}, not {each.expected}")


if __name__ == "__main__":
    main()
