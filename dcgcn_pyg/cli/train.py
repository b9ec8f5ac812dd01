"""`dcgcn-train`: train a model from a cache."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.cli.command import clean_exit, new_parser, prepare_for_packed_batches
from dcgcn_pyg.cli.terminal import Bars, say
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.training.choices import ALL_KEYS, Choice, from_assignment, from_file
from dcgcn_pyg.training.reporter import Reporter
from dcgcn_pyg.training.signals import Stopped

NAME = "dcgcn-train"
# Each is short for the setting of its name.
FLAGS = {
    "model": ("|".join(MODELS), "default: dcgcn"),
    "preset": ("paper|small|plus", "the published recipe (default), one for a CPU, or our best DC-GCN"),
    "features": ("NAME", "the cache's feature set"),
    "train": ("SPLIT[+SPLIT...]", "default: train"),
    "val": ("SPLIT|none", "scored after each epoch (default: val, if the cache has it)"),
    "holdout": ("FRACTION", "validate on this share of the training images instead"),
    "glove": ("FILE", "word vectors to start from"),
    "answers": ("FILE", "the answers to choose from (default: the commonest in training)"),
    "init": ("RUN", "start from this run's weights, also with new words and answers"),
    "epochs": ("N", "stretches the whole schedule"),
    "seed": ("N", "default: 0"),
    "device": ("auto|cpu|cuda", "default: a GPU if any"),
    "precision": ("auto|fp32|bf16|fp16", "default: mixed on a GPU, fp32 on a CPU"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Train a model from a cache into a self-contained run folder.",
        f"{NAME} --cache cache --out runs/first --preset small",
        f"{NAME} --cache cache --out runs/wide --train train+vg --set model.hidden=1024 --resume",
    )
    listed = textwrap.fill(", ".join(ALL_KEYS), 79, initial_indent="  ", subsequent_indent="  ")
    parser.epilog = f"settings:\n{listed}\n\n{parser.epilog}"
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR", help="from dcgcn-preprocess")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new or empty folder")
    for flag, (metavar, description) in FLAGS.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=description)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in JSON, TOML or YAML")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on from the run's checkpoint, if it has one"
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log each epoch for TensorBoard")
    return parser


def choices_in(args: argparse.Namespace) -> list[Choice]:
    """The file's, then the flags', then those of --set."""
    choices = from_file(args.config) if args.config else []
    choices += [
        Choice(flag, value, f"--{flag} {value}")
        for flag in FLAGS
        if (value := getattr(args, flag)) is not None
    ]
    if args.tensorboard:
        choices.append(Choice("tensorboard", True, "--tensorboard"))
    return choices + [from_assignment(text) for text in args.set]


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with clean_exit():
        _train(args, choices_in(args))


def _train(args: argparse.Namespace, choices: list[Choice]) -> None:
    prepare_for_packed_batches()
    import torch

    from dcgcn_pyg.training.launch import train
    from dcgcn_pyg.training.team import joined

    with joined() as team, Bars() if team.leads else Reporter().progress as bars:
        reporter = Reporter(bars, say) if team.leads else Reporter()
        try:
            best = train(args.cache, args.out, choices, args.resume, team, reporter).best()
        except Stopped as stopped:
            reporter.note(f"stopped and saved in {args.out}: --resume goes on from here")
            sys.exit(128 + stopped.signal_number)
        except (RuntimeError, MemoryError) as error:
            # torch has a class for this on a GPU, and only a wording on a CPU.
            if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "CPUAllocator" not in str(
                error
            ):
                raise
            remedy = "Choose a smaller model, or cut each batch into parts, as with --set accumulate=4."
            raise InputError(args.out, "training ran out of memory", remedy) from error
    if best:
        accuracy = "" if best.val_accuracy is None else f", with accuracy {best.val_accuracy:.2f}"
        reporter.note(f"{args.out} keeps the weights of epoch {best.epoch}{accuracy}")


if __name__ == "__main__":
    main()
