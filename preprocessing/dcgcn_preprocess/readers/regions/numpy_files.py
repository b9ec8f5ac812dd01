"""Features in NumPy files, one an image: `.npz`, and MMF's pairs of `.npy`.

Unlike `np.load`, these check the header before allocating and never run a pickle.
"""

import io
import math
import re
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.limits import MAX_FEATURE_WIDTH, MAX_NPZ_BYTES, MAX_PICKLE_BYTES, MAX_REGIONS
from dcgcn_preprocess.readers.files import (
    DECOMPRESSION_ERRORS,
    Advance,
    first_existing,
    open_binary,
    read_whole,
)
from dcgcn_preprocess.readers.pickles import load_plain_pickle
from dcgcn_preprocess.readers.regions.checks import EXTRACT_AGAIN, check_region_count, checked_regions
from dcgcn_preprocess.records import Regions

NPZ_SIGNATURE = re.compile(rb"\APK\x03\x04")
_KEYS = {
    "boxes": ("bbox", "boxes"),
    "features": ("x", "features"),
    "image width": ("image_w", "width"),
    "image height": ("image_h", "height"),
}


def npz_regions(path: Path, advance: Advance) -> Regions:
    """From OpenVQA, bottom-up-attention.pytorch or ROSITA."""
    place, content = str(path), read_whole(path, MAX_NPZ_BYTES, advance)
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
        return _read_array(stream, f"{place}, key {key}", a_row_a_region=meaning == "boxes")


def _is_transposed(features: np.ndarray, regions: int, keys: set[str], place: str) -> bool:
    """OpenVQA stores [width, regions] under the keys that others use for [regions, width]."""
    could_be_openvqa = {"x", "bbox", "image_w"} <= keys and "info" not in keys
    if features.shape == (regions, regions) and regions > 1 and could_be_openvqa:
        remedy = "Save it as [regions, width] under the key `features`."
        raise InputError(place, f"x is {regions} x {regions}, so either axis could be the regions", remedy)
    return len(features) != regions == features.shape[1]


MMF_SIGNATURE = re.compile(rb"\A\x93NUMPY")
_INFO_KEYS = ("bbox", "image_width", "image_height")


def mmf_regions(path: Path, advance: Advance) -> Regions:
    """Features in `<image>.npy`, and boxes and size pickled in `<image>_info.npy`."""
    with open_binary(path, advance) as stream:
        features = _read_array(stream, str(path), a_row_a_region=True)
    name = Path(path.name.removesuffix(".gz")).stem
    info_path = first_existing(path.with_name(f"{name}_info.npy"))
    if info_path is None:
        remedy = f"Put {name}_info.npy beside it: the image graph is built from the boxes."
        raise InputError(path, "has features, but no boxes or image size", remedy)
    with open_binary(info_path) as stream:
        info = _read_saved_dict(stream, str(info_path))
    if missing := [key for key in _INFO_KEYS if key not in info]:
        raise InputError(info_path, f"has no {' and no '.join(missing)}", EXTRACT_AGAIN)
    try:
        boxes = np.asarray(info["bbox"])
    except ValueError as error:
        raise InputError(info_path, "its bbox is not an array", EXTRACT_AGAIN) from error
    # `num_boxes` counts only the confident regions; the rows after them are real regions too.
    return checked_regions(name, features, boxes, info["image_width"], info["image_height"], str(path))


def _read_array(stream: IO[bytes], place: str, *, a_row_a_region: bool = False) -> np.ndarray:
    shape, is_fortran, dtype = _read_header(stream, place)
    if a_row_a_region and shape:
        check_region_count(shape[0], place)
    is_number = dtype.kind in "fiu" and dtype.itemsize <= 8
    is_short_text = dtype.kind in "SU" and not shape and 0 < dtype.itemsize <= 64  # a size copied from a TSV
    if not (is_number or is_short_text):
        raise InputError(place, f"holds an array of type {dtype}", "Save plain numbers.")
    values = math.prod(max(length, 1) for length in shape)
    if values > MAX_REGIONS * MAX_FEATURE_WIDTH or min(shape, default=0) < 0 or len(shape) > 4:
        remedy = f"An image may have {MAX_REGIONS:,} regions of {MAX_FEATURE_WIDTH:,} values."
        raise InputError(place, f"holds an array of shape {shape}", remedy)
    size = math.prod(shape) * dtype.itemsize
    data = bytearray(stream.read(size + 1))  # reaching the end makes zipfile test its checksum
    if len(data) != size:
        raise InputError(place, f"is cut short or too long for an array of shape {shape}", EXTRACT_AGAIN)
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def _read_saved_dict(stream: IO[bytes], place: str) -> dict[Any, Any]:
    """What `np.save` makes of a dict."""
    _read_header(stream, place)
    saved = load_plain_pickle(stream.read(MAX_PICKLE_BYTES), place)
    content = saved.item() if isinstance(saved, np.ndarray) and saved.size == 1 else None
    if not isinstance(content, dict):
        raise InputError(place, "does not hold a dict", EXTRACT_AGAIN)
    return content


def _read_header(stream: IO[bytes], place: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        # Later versions exist for record arrays only, and may claim a header of gigabytes.
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError("only version 1.0 is read")
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on headers from Python 2
            return np.lib.format.read_array_header_1_0(stream)
    except Exception as error:  # the header is Python source, and its parser raises many kinds
        raise InputError(place, f"is not a NumPy array ({str(error)[:100]})", EXTRACT_AGAIN) from error
