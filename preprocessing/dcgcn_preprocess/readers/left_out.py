"""Telling the user which files of a folder or an archive were not read."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from dcgcn_preprocess.readers.files import plain_name

_KINDS_NAMED = 8
# Data sets keep questions, labels and notes beside their images.
_TEXT_SUFFIXES = (".csv", ".json", ".jsonl", ".md", ".txt", ".xlsx", ".xml", ".yaml", ".yml")
_TEXT_NAMES = ("dicomdir", "license", "readme")


def could_hold_images(path: Path) -> bool:
    name = plain_name(path)
    return not (name.endswith(_TEXT_SUFFIXES) or name in _TEXT_NAMES)


def counted_by_kind(files: Iterable[Path]) -> str:
    """As in `2 .gif (such as a/1.gif), 1 .pdf (a/b.pdf)`."""
    by_suffix = defaultdict[str, list[Path]](list)
    for file in files:
        by_suffix[file.suffix.lower() or "without an extension"].append(file)
    kinds = sorted(by_suffix.items(), key=lambda kind: -len(kind[1]))
    counts = [f"{len(own):,} {kind} ({'such as ' if own[1:] else ''}{own[0]})" for kind, own in kinds]
    if others := sum(len(own) for _, own in kinds[_KINDS_NAMED:]):
        counts[_KINDS_NAMED:] = [f"and {others:,} more"]
    return ", ".join(counts)
