"""LXMERT's TSV, with the height before the width."""

import re
from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance
from dcgcn_preprocess.readers.regions import bottom_up
from dcgcn_preprocess.readers.regions.tsv import read_rows
from dcgcn_preprocess.records import Regions

_LABELS = ("objects_id", "objects_conf", "attrs_id", "attrs_conf")
_COLUMNS = ("image_id", "image_h", "image_w", *_LABELS, "num_boxes", "boxes", "features")
SIGNATURE = re.compile(rb"^[^\t\n]*(\t[-0-9.]+){2}(\t[^\t\n]*){4}\t[-0-9.]+\t", re.MULTILINE)


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    return read_rows(path, advance, _COLUMNS, _parse_row)


def _parse_row(name: str, fields: list[memoryview], place: str) -> Regions:
    height, width, *_labels, count, boxes, features = fields
    return bottom_up.parse_row(name, [width, height, count, boxes, features], place)
