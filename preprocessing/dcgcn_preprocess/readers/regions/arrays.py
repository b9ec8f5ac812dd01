"""NumPy's .npy format. Unlike `np.load`, this checks the header before allocating and never runs a pickle."""

import math
import warnings
from typing import IO, Any

import numpy as np

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.limits import MAX_FEATURE_WIDTH, MAX_PICKLE_BYTES, MAX_REGIONS
from dcgcn_preprocess.readers.pickles import load_plain_pickle
from dcgcn_preprocess.readers.regions.checks import EXTRACT_AGAIN, check_region_count


def read_array(stream: IO[bytes], place: str, *, a_row_a_region: bool = False) -> np.ndarray:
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


def read_saved_dict(stream: IO[bytes], place: str) -> dict[Any, Any]:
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
