"""`dcgcn-train`: train a model from a cache."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.base.progress import say
from dcgcn_pyg.cli.command import add_plugin, clean_exit, new_parser, start_torch
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.training.settings import COMMON_SETTINGS, Override, from_assignment, from_file

NAME = "dcgcn-train"
# Each is short for the setting of its name.
FLAGS = {
    "model": ("NAME", f"{', '.join(MODELS.built_in)} or a plug-in's (default: auto's choice, or dcgcn)"),
    "preset": (
        "auto|paper|small|plus",
        "chosen from the data (default); or the published recipe, one for a CPU, "
        "or that with pretrained words",
    ),
    "features": ("NAME", "the cache's feature set"),
    "train": ("SPLIT[+SPLIT...]", "default: train"),
    "val": ("SPLIT|none", "scored after each epoch (default: val, unless it is trained on)"),
    "holdout": ("FRACTION", "validate on this share of the training images instead"),
    "folds": ("N", "cross-validate: train RUN/fold-0 and so on, each without one of N parts of the images"),
    "group": (
        "FIELD",
        "keep questions with the same value of this field, such as a patient, on one side of folds and "
        "holdouts (default: the field that the training split was divided by)",
    ),
    "glove": ("FILE", "word vectors to start from"),
    "answers": ("FILE", "the answers to choose from (default: the commonest in training)"),
    "init": ("RUN", "start from this run's weights, also with new words and answers"),
    "epochs": ("N", "stretches the whole schedule"),
    "seed": ("N", "default: 0"),
    "device": ("auto|cpu|cuda[:N]|mps", "default: a CUDA GPU if any"),
    "precision": ("auto|fp32|bf16|fp16", "default: mixed on a GPU, fp32 on a CPU"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Train a model from a cache into a self-contained run folder.",
        f"{NAME} --cache cache --out runs/first",
        f"{NAME} --cache cache --out runs/wide --train train+vg --set model.hidden=1024 --resume",
    )
    listed = textwrap.fill(", ".join(COMMON_SETTINGS), 79, initial_indent="  ", subsequent_indent="  ")
    own = "  Each model adds its own, such as model.hidden: the keywords of its class."
    parser.epilog = f"settings:\n{listed}\n{own}\n\n{parser.epilog}"
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR", help="from dcgcn-preprocess")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new or empty folder")
    for flag, (metavar, description) in FLAGS.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=description)
    parser.add_argument(
        "--seeds", metavar="N,N,...", help="train RUN/seed-N for each, or with --folds RUN/fold-K/seed-N"
    )
    add_plugin(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in JSON, TOML or YAML")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable"
    )
    parser.add_argument(
        "--resume", action="store_true", help="continue from the run's checkpoint, if it has one"
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log each epoch for TensorBoard")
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
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.seed is not None and args.seeds is not None:
        parser.error("give either --seed or --seeds")
    with clean_exit():
        overrides = overrides_in(args)
        start_torch(args.plugin)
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
