"""`dcgcn-train`: train a model from a cache."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.base.progress import say
from dcgcn_pyg.cli.command import add_plugin, clean_exit, new_parser, start_torch
from dcgcn_pyg.cli.settings import print_settings
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.training.settings import COMMON_SETTINGS, Override, from_assignment, from_file, last_value

NAME, LIST_SETTINGS = "dcgcn-train", "--list-settings"
# Each is short for the setting of its name.
FLAGS = {
    "model": ("NAME", f"one of {', '.join(MODELS.built_in)} or your own (default: chosen from the data)"),
    "preset": (
        "auto|paper|small|plus",
        "the default, auto, chooses the settings from the data. paper is the published recipe, small suits a "
        "CPU, and plus adds pretrained word vectors to small",
    ),
    "features": ("NAME", "which of the cache's feature sets to use (default: default)"),
    "train": ("SPLIT[+SPLIT...]", "the splits to train on (default: train)"),
    "val": ("SPLIT|none", "the split to score after each epoch (default: val, if the cache has it)"),
    "holdout": ("FRACTION", "hold out this share of the training images, and validate on those instead"),
    "folds": ("N", "cross-validate with N folds, which are trained as RUN/fold-0 and so on"),
    "group": (
        "FIELD",
        "keep questions with the same value of this field, such as a patient, on one side of folds and "
        "holdouts, and out of validation if training has it (default: the field that the training split, or "
        "a relative of it, was divided by)",
    ),
    "glove": ("FILE", "start from these GloVe word vectors"),
    "answers": ("FILE", "a list of the answers to choose from (default: the commonest in training)"),
    "init": (
        "RUN",
        "fine-tune this run, or builtin:scenes. It keeps its words and answers, and adds the new ones",
    ),
    "epochs": ("N", "the number of epochs. The learning-rate schedule stretches to fit"),
    "seed": ("N", "the random seed (default: 0)"),
    "device": ("auto|cpu|cuda[:N]|mps", "where to train (default: a CUDA GPU if there is one)"),
    "precision": (
        "auto|fp32|bf16|fp16",
        "the precision of training (default: mixed on a GPU, fp32 on a CPU)",
    ),
}


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Train a model on a cache, and save it in a run folder.",
        f"{NAME} --cache cache --out runs/first",
        f"{NAME} --cache cache --out runs/wide --train train+vg --set model.hidden=1024 --resume",
    )
    listed = textwrap.fill(", ".join(COMMON_SETTINGS), 79, initial_indent="  ", subsequent_indent="  ")
    own = "  Each model has more, such as model.hidden. --list-settings explains them all."
    parser.epilog = f"settings:\n{listed}\n{own}\n\n{parser.epilog}"
    parser.add_argument(
        "--cache", type=Path, required=True, metavar="DIR", help="the folder that dcgcn-preprocess wrote"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="RUN", help="a new or empty folder for the run"
    )
    for flag, (metavar, description) in FLAGS.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=description)
    parser.add_argument(
        "--seeds",
        metavar="N,N,...",
        help="train a run for each seed, as RUN/seed-N, or with --folds as RUN/fold-K/seed-N",
    )
    add_plugin(parser)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="read settings from a JSON, TOML or YAML file"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, as in lr=0.001. Can be repeated",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue from the run's last checkpoint, or start the run if it has none",
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log each epoch for TensorBoard")
    parser.add_argument(
        LIST_SETTINGS,
        action="store_true",
        help="explain every setting, with those of --model, and exit. It needs no --cache or --out",
    )
    return parser


def overrides_in(args: argparse.Namespace) -> list[Override]:
    """The file's, then the flags', then those of --set."""
    overrides = from_file(args.config) if args.config else []
    # By their full keys, since a plug-in's setting may have the same short name.
    keys = {key.rpartition(".")[2]: key for key in COMMON_SETTINGS} | {"model": "model.name"}
    overrides += [
        Override(keys[flag], value, f"--{flag} {value}")
        for flag in FLAGS
        if (value := getattr(args, flag)) is not None
    ]
    if args.tensorboard:
        overrides.append(Override("system.tensorboard", True, "--tensorboard"))
    return overrides + [from_assignment(text) for text in args.set]


def main(argv: Sequence[str] | None = None) -> None:
    parser, words = build_parser(), list(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(["--cache=.", "--out=."] * (LIST_SETTINGS in words) + words)
    if args.seed is not None and args.seeds is not None:
        parser.error("give either --seed or --seeds")
    with clean_exit():
        overrides = overrides_in(args)
        start_torch(args.plugin)
        if args.list_settings:
            print_settings(last_value(overrides, "model.name", "model"))
            return
        from dcgcn_preprocess.base.ranks import current_world
        from dcgcn_pyg.api.training import train
        from dcgcn_pyg.training.loop import Stopped

        seeds = None if args.seeds is None else args.seeds.replace(",", " ").split()
        try:
            train(args.cache, args.out, config=overrides, seeds=seeds, resume=args.resume, verbose=True)
        except Stopped as stopped:
            if current_world().is_main:
                say(f"{stopped}: --resume continues from here")
            sys.exit(128 + stopped.signal_number)


if __name__ == "__main__":
    main()
