"""Train and score on synthetic scenes with and without the image graph, then ask builtin:scenes."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.progress import say
from dcgcn_pyg import add_images, add_questions
from dcgcn_pyg.cli import serve, train
from dcgcn_pyg.cli.command import clean_exit, new_parser, print_table, stdout
from dcgcn_pyg.demo.synthetic import OVERLAP_TYPE, write_scenes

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
gated_graphs = true
dropout = 0

[optim]
epochs = 2
lr = 3e-3
"""
RUNS = {"dcgcn": [], "no-image-graph": ["--set", "image_layers=0"]}
BUILTIN_RUN = "builtin:scenes"
EXAMPLE_SCENE = Path(__file__).with_name("breakfast.json")
QUESTIONS = (
    "How many cups are on the table?",
    "Is the teapot left of the plate?",
    "Which animal is under the table?",
    "Who is holding the newspaper?",
    "What color is the flower in the vase?",
)


def run(command: Any, *arguments: object) -> None:
    """As a user would type it, but in this process, which has torch loaded already."""
    words = list(map(str, arguments))
    say(f"\n$ {shlex.join([command.NAME, *words])}", "bold")
    command.main(words)


def train_and_score(out: Path) -> None:
    cache, settings = ("--cache", out / "cache"), out / "settings.toml"
    say(f"Writing {sum(SCENES.values()):,} synthetic scenes in the official formats to {out}.")
    files = write_scenes(out / "synthetic", SCENES)
    settings.write_text(SETTINGS, encoding="utf-8")
    add_images(out / "cache", files.features, verbose=True)
    for split, (asked, answered) in files.splits.items():
        add_questions(out / "cache", asked, split, annotations=answered, verbose=True)
    for name, changes in RUNS.items():
        run(train, *cache, "--out", out / name, "--config", settings, *changes, "--resume")
    from dcgcn_pyg.api.evaluation import evaluate

    reports = [evaluate(out / name, out / "cache", "val") for name in RUNS]
    scores = [report["by_question_type"] | {"all": report["accuracy"]} for report in reports]
    stdout.print("\nAccuracy on synthetic scenes:")
    print_table(
        ["question", *RUNS], [(kind, *(f"{score[kind]:.1f}" for score in scores)) for kind in scores[0]]
    )
    stdout.print(f'The features hold no positions: only the graph knows "{OVERLAP_TYPE} ...".')


def ask_about_a_scene(out: Path) -> None:
    from dcgcn_pyg.api.predictor import Predictor

    scene = Path(shutil.copyfile(EXAMPLE_SCENE, out / EXAMPLE_SCENE.name))
    print(f"\n{BUILTIN_RUN} needs no training. It answers about {scene}, a synthetic scene:", flush=True)
    predictor = Predictor.load(BUILTIN_RUN)
    best_answers = [answers[0] for answers in predictor.ask(scene, QUESTIONS)]
    rows = [
        (question, best.answer, f"{best.score:.2f}")
        for question, best in zip(QUESTIONS, best_answers, strict=True)
    ]
    print_table(["question", "answer", "score"], rows)
    predictor.explain(scene, QUESTIONS[-1]).save(out / "why.html")
    print(f"Open {out / 'why.html'} to see how it found the last answer.")

    print("\nTo ask your own questions in a browser, run this, and open the address that it prints:")
    pip, command = (_as_typed(Path(sys.executable).with_name(name)) for name in ("pip", serve.NAME))
    if not serve.is_installed():
        print(f"  {pip}{serve.INSTALL.removeprefix('pip')}")
    print(f"  {command} {BUILTIN_RUN} {shlex.quote(str(scene))}")


def _as_typed(program: Path) -> str:
    """With its folder, since `make demo` does not activate the environment."""
    return shlex.quote(
        str(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)
    )


def main(argv: Sequence[str] | None = None) -> None:
    name = "python -m dcgcn_pyg.demo"
    parser = new_parser(name, str(__doc__), f"{name} --out demo")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    out = parser.parse_args(argv).out
    with clean_exit():
        train_and_score(out)
        ask_about_a_scene(out)


if __name__ == "__main__":
    main()
