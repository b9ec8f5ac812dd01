"""The TSV of bottom-up-attention: image_id, image_w, image_h, num_boxes, boxes, features."""

import re
from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance
from dcgcn_preprocess.readers.regions.checks import checked_regions
from dcgcn_preprocess.readers.regions.tsv import decode_floats, read_rows, region_count
from dcgcn_preprocess.records import Regions

SIGNATURE = re.compile(rb"^[^\t\n]*(\t[-0-9.]+){3}\t[^\t\n]*(\t[^\t\n]*)?\s*$", re.MULTILINE)


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    return read_rows(path, advance, 6, parse_row)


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
