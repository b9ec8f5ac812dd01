"""How long `builtin:scenes` takes to answer one question on one core, once it is loaded."""

import argparse
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dcgcn_pyg import Predictor
from experiments.builtin_scenes.scoring import rows_of
from experiments.measuring import threads
from experiments.reporting import RESULTS, markdown_table, publish

FIRST, LATER = "the first about a scene", "a later one"
WARM_UP_SCENE = {"objects": [{"name": "cup"}, {"name": "table"}], "relations": [[0, "on", 1]]}


def milliseconds(
    predictor: Predictor, scenes: Mapping[str, Any], questions: Sequence[Mapping[str, Any]]
) -> dict[str, list[float]]:
    """CPU time. Each question is asked once, since a second time would find its words' vectors kept."""
    predictor.ask(WARM_UP_SCENE, "What is on the table?")  # This loads the parser and the text encoder.
    times: dict[str, list[float]] = {FIRST: [], LATER: []}
    asked_about = set()
    for row in questions:
        started = time.process_time()
        predictor.ask(scenes[row["image_id"]], row["question"])
        seconds = time.process_time() - started
        times[LATER if row["image_id"] in asked_about else FIRST].append(1e3 * seconds)
        asked_about.add(row["image_id"])
    return times


def table(times: Mapping[str, list[float]]) -> str:
    groups = {"any": times[FIRST] + times[LATER], **times}
    rows = [
        (name, len(own), f"{np.median(own):.1f}", f"{np.percentile(own, 95):.1f}")
        for name, own in groups.items()
    ]
    return markdown_table(["question", "questions", "median, ms", "95th percentile, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default="builtin:scenes")
    args = parser.parse_args()
    logging.getLogger("dcgcn_pyg").setLevel(logging.ERROR)  # The model's remarks are made, but not printed.
    scenes = {scene["image_id"]: scene for scene in rows_of("dev", "scenes")}
    questions = [*rows_of("dev", "questions"), *rows_of("dev", "unanswerable")]
    with threads(1):
        times = milliseconds(Predictor.load(args.run, device="cpu"), scenes, questions)
    sizes = [len(scene["objects"]) for scene in scenes.values()]
    publish(
        RESULTS / "answer_speed.md",
        f"How soon {args.run} answers",
        f"`Predictor.ask` on one thread, in CPU time, with one question in each call. The questions are the "
        f"model-written `dev` set, about {len(scenes)} scenes of {min(sizes)} to {max(sizes)} objects. Each "
        "call reads the scene from a dict, parses the question and ranks the answers. The first question "
        "about a scene also encodes those of its labels that are new.",
        table(times),
    )


if __name__ == "__main__":
    main()
