"""What the commands share: their parser, their results on stdout, and their exit."""

import argparse
import atexit
import gc
import json
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import load_plugin, raised_in_plugin
from dcgcn_preprocess.base.progress import plain, say
from dcgcn_preprocess.base.workers import import_without

if TYPE_CHECKING:
    from dcgcn_preprocess.readers.questions.source import ReadOptions

stdout = Console(markup=False, highlight=False, emoji=False)


def help_options(description: str, *examples: str) -> dict[str, Any]:
    return {
        "description": description,
        "epilog": "example:\n" + "\n".join(f"  {example}" for example in examples),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        # An abbreviation that works today would break when a flag is added.
        "allow_abbrev": False,
    }


def new_parser(name: str, description: str, *examples: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, **help_options(description, *examples))
    parser.add_argument("--version", action="version", version=f"{name} {version('dcgcn-pyg')}")
    return parser


def add_device(parser: Any) -> None:
    parser.add_argument(
        "--device",
        metavar="auto|cpu|cuda[:N]|mps",
        default="auto",
        help="where the networks run (default: a CUDA GPU if there is one, and otherwise the CPU)",
    )


def add_plugin(parser: Any) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE|MODULE",
        help="a Python file or module that registers your own models, encoders or metrics. Can be repeated",
    )


def add_reading(parser: Any) -> None:
    """The flags for reading a file of questions."""
    parser.add_argument(
        "--field",
        action="append",
        default=[],
        metavar="OURS=THEIRS",
        help="say which of the file's fields is which, as in question=Frage. THEIRS may also be a column "
        "number, a path such as turns.0.say, a template such as {key}/{image} ({key} is the record's "
        "key), or several columns of choices such as a|b|c. Leave it empty to ignore a field. Can be "
        "repeated",
    )
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="keep only the rows with this value, as in q_lang=en. sheet=NAME chooses a sheet of a "
        "workbook, and part=NAME a list in a JSON file. Can be repeated",
    )
    parser.add_argument(
        "--images-in",
        metavar="FOLDER",
        help="the folder that the images are in, if images in several folders have the same name",
    )


def add_metric(parser: Any) -> None:
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="how answers are scored, such as match, any, vqa, relaxed, anls or your own (default: the "
        "data set's own metric, and otherwise match)",
    )


def add_answers(parser: Any) -> None:
    """The flags for reading answers."""
    parser.add_argument(
        "--separator",
        metavar="MARK",
        help="the mark between several answers in one cell, or '' to keep each cell whole",
    )
    parser.add_argument(
        "--choices-from",
        choices=("0", "1", "A", "text"),
        help="how an answer names the first choice: as 0, as 1, as A, or by its text",
    )


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from dcgcn_preprocess.readers.questions.source import ReadOptions

    return ReadOptions.parse(
        args.field, args.where, args.images_in, args.metric, args.separator, args.choices_from
    )


def print_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=2)
    print()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for position, name in enumerate(header):
        table.add_column(plain(name, stdout), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell, stdout) for cell in row))
    stdout.print(table)


def start_torch(plugins: Iterable[str] = ()) -> None:
    """Import torch, PyG and the plug-ins. Call it before the first matrix product.

    oneDNN keeps a plan for each of the last 1,024 shapes. Packed batches never repeat one, and the stale
    plans fragment the heap by hundreds of megabytes.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "16")
    if "torch" not in sys.modules:
        # Imports leave no garbage, and looking for it there takes much of their time.
        gc.disable()
        # PyG imports transformers for two type annotations, which takes most of a second.
        import_without("torch_geometric", "transformers")
        # Saturated gates give subnormal numbers, which slow a CPU. Threads that start later inherit this.
        import_module("torch").set_flush_denormal(True)
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or Triton would report its objects as leaked.
    for plugin in plugins:
        load_plugin(plugin)


@contextmanager
def clean_exit() -> Iterator[None]:
    """Turn what the user can fix into one message and a non-zero exit.

    A fault in their own code keeps its traceback.
    """
    try:
        with warnings.catch_warnings():
            # Pillow warns from 89 million pixels on. Our own limit takes the place of that.
            warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\)", module="PIL")
            yield
    except InputError as error:
        say(f"error: {error}", "red")
        sys.exit(1)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        if raised_in_plugin(error):
            raise
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}. Check the path, its permissions and the disk.", "red")
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted: repeat the command to finish")
        sys.exit(128 + signal.SIGINT)
