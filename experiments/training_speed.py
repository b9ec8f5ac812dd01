"""Questions a second and memory of training `paper`, beside a padded model of MCAN's shape."""

import argparse
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from dcgcn_pyg import train
from dcgcn_pyg.cli.command import start_torch
from dcgcn_pyg.runs.folder import VOCABULARY
from dcgcn_pyg.training.step import Stepper
from experiments.boxes import Boxes, add_boxes_flag
from experiments.generated_cache import ANSWERS, adaptive_counts, build_cache
from experiments.measuring import peak_resident_bytes, spread
from experiments.reporting import RESULTS, markdown_table, publish

QUESTIONS = 256  # in an epoch


def answers_beside(cache: Path) -> Path:
    """A file that gives the classifier the size that it has on VQA v2."""
    answers = cache.with_name("answers.json")
    answers.write_text(json.dumps(["yes", "no", *map(str, range(ANSWERS - 2))]))
    return answers


def in_turns_with_baseline(cache: Path, rounds: int) -> np.ndarray:
    """`[rounds, 2, 2]`: ours and the baseline's, questions a second and peak bytes.

    A round is an epoch of real training, and then a step of the baseline in a process of its own.
    """
    run, step, seconds, paces = cache.with_name("run"), Stepper.step, list[float](), []
    command = [sys.executable, "-m", "experiments.padded_baseline"]
    baselines: list[Any] = []

    def timed_step(*arguments: Any) -> torch.Tensor:
        """Without workers, a step loads its own batch."""
        started, loss = time.process_time(), step(*arguments)
        seconds.append(time.process_time() - started)
        return loss

    def after_epoch(_: object) -> None:
        if not baselines:
            sizes = len(json.loads((run / VOCABULARY).read_text())["words"]), ANSWERS
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            baselines.append(subprocess.Popen([*command, *map(str, sizes)], **pipes))
        print(file=baselines[0].stdin, flush=True)
        theirs = tuple(map(float, baselines[0].stdout.readline().split()))
        paces.append([(QUESTIONS / sum(seconds), peak_resident_bytes()), theirs])
        seconds.clear()

    settings: Any = {"preset": "paper", "answers": str(answers_beside(cache)), "device": "cpu", "workers": 0}
    with patch.object(Stepper, "step", timed_step):
        train(cache, run, epochs=1 + rounds, callbacks=[after_epoch], **settings)
    baselines[0].communicate()
    return np.array(paces[1:])  # The first round warms up.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    start_torch()
    torch.set_num_threads(1)
    boxes = Boxes(args.boxes)
    with TemporaryDirectory() as folder:
        # Elsewhere, so that its memory does not count as training's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            built = pool.submit(build_cache, Path(folder), boxes, adaptive_counts(QUESTIONS), QUESTIONS)
        (speed, memory), (slow, large) = in_turns_with_baseline(built.result(), args.rounds).transpose(
            1, 2, 0
        )
    rows = [
        ["`paper`", spread(speed, digits=1), f"{memory[-1] / 1e9:.2f}"],
        ["padded encoder-decoder", spread(slow, digits=1), f"{large[-1] / 1e9:.2f}"],
        ["ratio", spread(speed / slow), f"{memory[-1] / large[-1]:.2f}"],
    ]
    publish(
        RESULTS / "training_speed.md",
        "Training speed",
        f"Float32, batch 64, one thread, in CPU time. An epoch of {QUESTIONS} questions, loading "
        "included, takes turns with a step of the baseline, which has a process of its own and loads "
        "nothing. Both use torch's matrix products, attention and dropout. Features and questions "
        "are synthetic, with 10 to 100 regions an image and 32 on average, on graphs from "
        f"{boxes.description}. Medians of {args.rounds} rounds after one to warm up, with quartiles.",
        markdown_table(["", "questions a second", "peak resident memory, GB"], rows),
    )


if __name__ == "__main__":
    main()
