"""What makes a function a command: its parser, and its exit."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.cli.terminal import say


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
        "--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: a GPU if any"
    )


def prepare_for_packed_batches() -> None:
    """Call before the first matrix product.

    oneDNN keeps a plan for each of the last 1,024 shapes. Packed batches never repeat one, and the stale
    plans fragment the heap by hundreds of megabytes.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "16")
    import_module("dcgcn_pyg.nn")  # It imports PyG the quick way.


@contextmanager
def clean_exit() -> Iterator[None]:
    """Turn what the user can put right into one message and a non-zero exit."""
    try:
        yield
    except InputError as error:
        say(f"error: {error}", "red")
        sys.exit(1)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}. Check the path, its permissions and the disk.", "red")
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted: repeat the command to finish")
        sys.exit(128 + signal.SIGINT)
