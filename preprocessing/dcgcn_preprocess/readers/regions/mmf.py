"""MMF's pairs: features in `<image>.npy`, and boxes and size pickled in `<image>_info.npy`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance, first_existing, open_binary
from dcgcn_preprocess.readers.regions.arrays import read_array, read_saved_dict
from dcgcn_preprocess.readers.regions.checks import EXTRACT_AGAIN, checked_regions
from dcgcn_preprocess.records import Regions

SIGNATURE = re.compile(rb"\A\x93NUMPY")
_INFO_KEYS = ("bbox", "image_width", "image_height")


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    """The pair is one row of a data set, so its faults are yielded."""
    try:
        yield _regions(path, advance)
    except InputError as error:
        yield error


def _regions(path: Path, advance: Advance) -> Regions:
    with open_binary(path, advance) as stream:
        features = read_array(stream, str(path), a_row_a_region=True)
    name = Path(path.name.removesuffix(".gz")).stem
    info_path = first_existing(path.with_name(f"{name}_info.npy"))
    if info_path is None:
        remedy = f"Put {name}_info.npy beside it: the image graph is built from the boxes."
        raise InputError(path, "has features, but no boxes or image size", remedy)
    with open_binary(info_path) as stream:
        info = read_saved_dict(stream, str(info_path))
    if missing := [key for key in _INFO_KEYS if key not in info]:
        raise InputError(info_path, f"has no {' and no '.join(missing)}", EXTRACT_AGAIN)
    try:
        boxes = np.asarray(info["bbox"])
    except ValueError as error:
        raise InputError(info_path, "its bbox is not an array", EXTRACT_AGAIN) from error
    # `num_boxes` counts only the confident regions; the rows after them are real regions too.
    return checked_regions(name, features, boxes, info["image_width"], info["image_height"], str(path))
