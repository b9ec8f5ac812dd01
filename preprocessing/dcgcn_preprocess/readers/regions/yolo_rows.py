"""The rows of one YOLO file. Each has a class, then a box or a polygon, in fractions of the image.

A prediction may end in its score, and then in the id of its track.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.regions.detections import FIX_THE_BOX, Detection, checked_box, class_name
from dcgcn_preprocess.readers.regions.yolo_classes import Classes
from dcgcn_preprocess.readers.text import filled_lines

_BOX_VALUES = 4
_LARGEST_FRACTION = 1.5  # A rotated box may reach out of its image.
_FEWEST_KEYPOINTS = 5  # Fewer show no pattern.
_LAYOUT = "A row is like `0 0.5 0.5 0.2 0.1`: the class, the centre's x and y, the width and the height."


def read_rows(path: Path, classes: Classes, size: tuple[int, int]) -> list[Detection]:
    """With the boxes in the pixels of an image of this `size`."""
    lines = {f"{path}, line {number}": line for number, line in filled_lines(path)}
    rows = {place: _numbers(line, place) for place, line in lines.items()}
    if _end_in_tracks(list(rows.values())):
        rows = {place: row[:-1] for place, row in rows.items()}
    return [_detection(row, classes, size, place) for place, row in rows.items()]


def _numbers(line: str, place: str) -> list[float]:
    try:
        row = [float(word) for word in line.split()]
    except ValueError:
        row = []
    if len(row) <= _BOX_VALUES or not all(map(math.isfinite, row)):
        raise InputError(place, f"{line[:60]!r} is not five or more numbers with spaces between", _LAYOUT)
    return row


def _end_in_tracks(rows: Sequence[Sequence[float]]) -> bool:
    """Tracks count from 1. A lone 1 may also be a polygon's point on the image's lower edge."""
    if not all(len(row) > 1 + _BOX_VALUES and row[-1] >= 1 and row[-1].is_integer() for row in rows):
        return False
    return any(row[-1] > 1 for row in rows) or [len(row) for row in rows] == [1 + _BOX_VALUES + 2]


def _detection(row: list[float], classes: Classes, size: tuple[int, int], place: str) -> Detection:
    number, *values = row
    name = class_name(f"{number:g}", classes.names, classes.path, place)
    if classes.keypoint_values:
        if len(values) - _BOX_VALUES - classes.keypoint_values not in (0, 1):
            problem = f"has {len(row)} numbers, which does not fit the kpt_shape of {classes.path}"
            raise InputError(place, problem, "Use the YAML that the labels were made with.")
        del values[_BOX_VALUES : _BOX_VALUES + classes.keypoint_values]
    elif _has_keypoints(values):
        remedy = "Give their kpt_shape in data.yaml, such as [17, 3]."
        raise InputError(place, "looks like a box with keypoints", remedy)
    score = values.pop() if len(values) % 2 else math.nan
    if max(map(abs, values)) > _LARGEST_FRACTION:
        problem = f"{max(values, key=abs):g} is not a fraction of the image"
        raise InputError(place, problem, "Divide pixels by the image's width and height.")
    if score < 0 or score > 1:
        raise InputError(place, f"the score {score:g} is not between 0 and 1", FIX_THE_BOX)
    if len(values) == _BOX_VALUES:
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        xs, ys = values[0::2], values[1::2]
        corners = (min(xs), min(ys), max(xs), max(ys))
    pixels = [fraction * side for fraction, side in zip(corners, size * 2, strict=True)]
    return Detection(name, checked_box(pixels, place), score)


def _has_keypoints(values: Sequence[float]) -> bool:
    """A polygon's values resemble those two further on. Those of (x, y, visibility) do three further on."""
    if len(values) < _BOX_VALUES + 3 * _FEWEST_KEYPOINTS:
        return False
    rest = np.array(values[_BOX_VALUES:])
    change_over_two = np.abs(rest[2:] - rest[:-2]).mean()
    change_over_three = np.abs(rest[3:] - rest[:-3]).mean()
    return bool(change_over_three < change_over_two / 2)
