"""The TSV of bottom-up-attention, with the width before the height."""

import re
from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance
from dcgcn_preprocess.readers.regions.checks import checked_regions
from dcgcn_preprocess.readers.regions.tsv import decode_floats, read_rows, region_count
from dcgcn_preprocess.records import Regions

_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
SIGNATURE = re.compile(rb"^[^\t\n]*(\t[-0-9.]+){3}\t[^\t\n]*(\t[^\t\n]*)?\s*$", re.MULTILINE)


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    return read_rows(path, advance, _COLUMNS, parse_row)


def parse_row(name: str, fields: list[memoryview], place: str) -> Regions:
    width, height, count, boxes, features = fields
    rows = region_count(count, place)
    return checked_regions(
        name,
        decode_floats(features, rows, "features", place),
        decode_floats(boxes, rows, "boxes", place),
        width,
        height,
        place,
    )
