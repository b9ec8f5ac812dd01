"""An .npz file an image, from OpenVQA, bottom-up-attention.pytorch or ROSITA."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.limits import MAX_NPZ_BYTES
from dcgcn_preprocess.readers.files import DECOMPRESSION_ERRORS, Advance, read_whole
from dcgcn_preprocess.readers.regions.arrays import read_array
from dcgcn_preprocess.readers.regions.checks import EXTRACT_AGAIN, checked_regions
from dcgcn_preprocess.records import Regions

SIGNATURE = re.compile(rb"\APK\x03\x04")
_KEYS = {
    "boxes": ("bbox", "boxes"),
    "features": ("x", "features"),
    "image width": ("image_w", "width"),
    "image height": ("image_h", "height"),
}


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    """The file is one row of a data set, so its faults are yielded."""
    try:
        yield _regions(path, read_whole(path, MAX_NPZ_BYTES, advance))
    except InputError as error:
        yield error


def _regions(path: Path, content: bytearray) -> Regions:
    place = str(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            keys = {name.removesuffix(".npy") for name in archive.namelist()}
            boxes, features, width, height = (_array(archive, keys, meaning, place) for meaning in _KEYS)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, OverflowError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(place, f"is cut short or damaged ({error})", EXTRACT_AGAIN) from error
    if features.ndim == boxes.ndim == 2 and _is_transposed(features, len(boxes), keys, place):
        features = features.T
    return checked_regions(path.name.removesuffix(".gz"), features, boxes, width, height, place)


def _array(archive: zipfile.ZipFile, keys: set[str], meaning: str, place: str) -> np.ndarray:
    key = next((key for key in _KEYS[meaning] if key in keys), None)
    if key is None:
        remedy = f"Save the {meaning} under the key {' or '.join(_KEYS[meaning])}."
        raise InputError(place, f"has no {meaning}, only the keys {', '.join(sorted(keys)):.200}", remedy)
    member = archive.getinfo(f"{key}.npy")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without bound
        raise InputError(place, "is not compressed as NumPy does it", "Save it with np.savez_compressed.")
    with archive.open(member) as stream:
        return read_array(stream, f"{place}, key {key}", a_row_a_region=meaning == "boxes")


def _is_transposed(features: np.ndarray, regions: int, keys: set[str], place: str) -> bool:
    """OpenVQA stores [width, regions] under the keys that others use for [regions, width]."""
    could_be_openvqa = {"x", "bbox", "image_w"} <= keys and "info" not in keys
    if features.shape == (regions, regions) and regions > 1 and could_be_openvqa:
        remedy = "Save it as [regions, width] under the key `features`."
        raise InputError(place, f"x is {regions} x {regions}, so either axis could be the regions", remedy)
    return len(features) != regions == features.shape[1]
