"""Generate synthetic scenes, then preprocess, train and score, with and without the image graph."""

import json
from collections.abc import Sequence
from pathlib import Path

from dcgcn_pyg.cli.command import clean_exit, new_parser
from dcgcn_pyg.cli.subcommand import run_command as run
from dcgcn_pyg.cli.terminal import print_table, results, say
from dcgcn_pyg.demo.scenes import OVERLAP_TYPE, write_scenes

SCENES = {"train": 3000, "val": 300}
SETTINGS = """\
preset = "small"

[model]
hidden = 64
word_width = 32
heads = 4
image_layers = 1
question_layers = 1
alignment_levels = 1
dropout = 0

[optim]
epochs = 8
lr = 1e-3
"""
RUNS = {"dcgcn": [], "no-image-graph": ["--set", "image_layers=0"]}


def main(argv: Sequence[str] | None = None) -> None:
    name = "python -m dcgcn_pyg.demo"
    parser = new_parser(name, str(__doc__), f"{name} --out demo")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    out = parser.parse_args(argv).out
    cache, settings, reports = ("--cache", out / "cache"), out / "settings.toml", []
    with clean_exit():
        say(f"Writing {sum(SCENES.values()):,} synthetic scenes in the official formats to {out}.")
        files = write_scenes(out / "synthetic", SCENES)
        settings.write_text(SETTINGS, encoding="utf-8")
        run("dcgcn-preprocess", "images", files.features, *cache)
        for split, (asked, answered) in files.splits.items():
            run("dcgcn-preprocess", "questions", asked, "--annotations", answered, "--split", split, *cache)
        for name, changes in RUNS.items():
            run("dcgcn-train", *cache, "--out", out / name, "--config", settings, *changes, "--resume")
            reports.append(json.loads(run("dcgcn-eval", out / name, *cache, "--split", "val", "--json")))

    scores = [report["by_question_type"] | {"all": report["accuracy"]} for report in reports]
    results.print("\nAccuracy on synthetic scenes:")
    print_table(
        ["question", *RUNS], [(kind, *(f"{score[kind]:.1f}" for score in scores)) for kind in scores[0]]
    )
    results.print(f'The features hold no positions: only the graph knows "{OVERLAP_TYPE} ...".')


if __name__ == "__main__":
    main()
