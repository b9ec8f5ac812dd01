"""Generate synthetic scenes, then preprocess, train and score, with and without the image graph."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from dcgcn_pyg.cli.command import clean_exit, new_parser
from dcgcn_pyg.cli.terminal import print_table, results, say
from dcgcn_pyg.demo.scenes import OVERLAP_TYPE, write_scenes

SCENES = {"train": 3000, "val": 300}
MODULES = {"dcgcn-preprocess": "preprocess", "dcgcn-train": "train", "dcgcn-eval": "evaluate"}
TRAINING = "--preset small --epochs 4 --set hidden=64 --set lr=2e-3 --resume"
RUNS = {"dcgcn": "", "no-image-graph": "--set image_layers=0"}


def run(command: str, *arguments: object) -> str:
    words = list(map(str, arguments))
    say(f"\n$ {shlex.join([command, *words])}", "bold")
    module = f"dcgcn_pyg.cli.{MODULES[command]}"
    finished = subprocess.run(
        [sys.executable, "-m", module, *words], stdout=subprocess.PIPE, text=True, check=False
    )
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def main(argv: Sequence[str] | None = None) -> None:
    name = "python -m dcgcn_pyg.demo"
    parser = new_parser(name, str(__doc__), f"{name} --out demo")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    out = parser.parse_args(argv).out
    cache, reports = ("--cache", out / "cache"), []
    with clean_exit():
        say(
            f"Writing {sum(SCENES.values()):,} synthetic scenes to {out / 'synthetic'}, in the official formats."
        )
        files = write_scenes(out / "synthetic", SCENES)
        run("dcgcn-preprocess", "images", files.features, *cache)
        for split, (questions, annotations) in files.splits.items():
            run(
                "dcgcn-preprocess",
                "questions",
                questions,
                "--annotations",
                annotations,
                "--split",
                split,
                *cache,
            )
        for folder, settings in RUNS.items():
            run("dcgcn-train", *cache, "--out", out / folder, *TRAINING.split(), *settings.split())
            reports.append(json.loads(run("dcgcn-eval", out / folder, *cache, "--split", "val", "--json")))

    scores = [report["by_question_type"] | {"all": report["accuracy"]} for report in reports]
    results.print("\nAccuracy on synthetic scenes:")
    print_table(
        ["question", *RUNS], [(kind, *(f"{score[kind]:.1f}" for score in scores)) for kind in scores[0]]
    )
    results.print(f'Only the image graph can answer "{OVERLAP_TYPE} ...": the features hold no positions.')


if __name__ == "__main__":
    main()
