"""Questions a second and memory of `dcgcn-train --preset paper`, beside a padded model of MCAN's shape."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.nn import linear
from dcgcn_pyg.runs.folder import METRICS, VOCABULARY
from experiments.boxes import Boxes, add_boxes_flag
from experiments.full_size.processes import measure
from experiments.generated_cache import ANSWERS, adaptive_counts, build_cache
from experiments.measuring import spread
from experiments.reporting import RESULTS, markdown_table, publish

QUESTIONS = 640
TRAIN = "from dcgcn_pyg.cli.train import main; main()"
WITHOUT_ONEDNN = "from dcgcn_pyg.nn import linear; linear.ONEDNN_IS_FASTER = False; "
BASELINE = "padded encoder-decoder"


class Pace(NamedTuple):
    questions_per_second: float
    peak_bytes: int
    data_wait_share: float = 0.0
    words: int = 0


def train(cache: Path, *flags: str, program: str = TRAIN) -> Pace:
    """The second epoch of the real command, whose first pays for warming up."""
    run, answers = Path(mkdtemp(dir=cache.parent)) / "run", cache.with_name("answers.json")
    answers.write_text(json.dumps(["yes", "no", *map(str, range(ANSWERS - 2))]))
    arguments = "--cache", cache, "--out", run, "--preset", "paper", "--answers", answers, "--epochs", 2
    cost = measure([sys.executable, "-c", program, *arguments, *flags], run.with_name("log"))
    epoch = json.loads((run / METRICS).read_text().splitlines()[-1])
    words = len(json.loads((run / VOCABULARY).read_text())["words"])
    for checkpoint in run.glob("*.safetensors"):
        checkpoint.unlink()
    return Pace(epoch["questions_per_second"], cost.peak_bytes, epoch["data_wait_share"], words)


def train_baseline(log: Path, words: int) -> Pace:
    cost = measure([sys.executable, "-m", "experiments.padded_baseline", words, ANSWERS], log)
    return Pace(float(log.read_text().split()[-1]), cost.peak_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    boxes, programs = Boxes(args.boxes), {"`paper`": TRAIN}
    if linear.ONEDNN_IS_FASTER:
        programs["`paper`, multiplying in the baseline's library"] = WITHOUT_ONEDNN + TRAIN
    paces: dict[str, list[Pace]] = {name: [] for name in (*programs, BASELINE)}
    with TemporaryDirectory() as folder:
        cache = build_cache(Path(folder), boxes, adaptive_counts(QUESTIONS), QUESTIONS)
        for _ in range(args.rounds):
            for name, program in programs.items():
                paces[name].append(train(cache, "--device", "cpu", program=program))
            paces[BASELINE].append(train_baseline(Path(folder) / "log", paces[name][-1].words))

    rows, (slow, large, *_) = [], np.array(paces[BASELINE]).T
    for name, rounds in paces.items():
        speed, memory, waiting, _ = np.array(rounds).T
        ratios = [spread(speed / slow), spread(memory / large), f"{np.median(waiting):.1%}"]
        rows.append(
            [
                name,
                spread(speed, digits=1),
                spread(memory / 1e9),
                *(["", "", ""] if name == BASELINE else ratios),
            ]
        )
    header = [
        "",
        "questions a second",
        "peak private memory, GB",
        "speed ratio",
        "memory ratio",
        "waiting for data",
    ]
    publish(
        RESULTS / "training_speed.md",
        "Training speed",
        "Float32, batch 64, all cores, each in a process of its own. Synthetic features and questions, with "
        f"10 to 100 regions an image and 32 on average, on graphs from {boxes.description}. "
        f"Medians of {args.rounds} rounds, with quartiles.",
        markdown_table(header, rows),
    )


if __name__ == "__main__":
    main()
