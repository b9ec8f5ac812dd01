"""LXMERT's TSV: img_id, img_h, img_w, four columns of labels, num_boxes, boxes, features."""

import re
from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance
from dcgcn_preprocess.readers.regions import bottom_up
from dcgcn_preprocess.readers.regions.tsv import read_rows
from dcgcn_preprocess.records import Regions

SIGNATURE = re.compile(rb"^[^\t\n]*(\t[-0-9.]+){2}(\t[^\t\n]*){4}\t[-0-9.]+\t", re.MULTILINE)


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    return read_rows(path, advance, 10, _parse_row)


def _parse_row(name: str, fields: list[memoryview], place: str) -> Regions:
    height, width, *_labels, count, boxes, features = fields
    return bottom_up.parse_row(name, [width, height, count, boxes, features], place)
