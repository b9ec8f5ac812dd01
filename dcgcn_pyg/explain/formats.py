"""Where a page or a figure can go. Commands ask before they do any work."""

from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import require_place_for

FORMATS = ("html", "png", "svg", "pdf")


def format_of(path: Path, allowed: Sequence[str] = FORMATS) -> str:
    kind = path.suffix.lower()[1:]
    if kind not in allowed:
        suffixes = " or ".join(f".{name}" for name in allowed)
        raise InputError(
            path, "has no suffix of a format that can be written", f"End its name in {suffixes}."
        )
    require_place_for(path)
    return kind
