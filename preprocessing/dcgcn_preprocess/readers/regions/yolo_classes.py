"""The file that names YOLO's classes: Ultralytics' `data.yaml`, or a list with a name on each line."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import file_exists, file_on_disk, plain_name
from dcgcn_preprocess.readers.label_files import CLASS_FILES
from dcgcn_preprocess.readers.regions.labelled_photos import whole_path
from dcgcn_preprocess.readers.text import filled_lines, read_lines, read_text_head

_FOLDERS_ABOVE = 2  # from `labels/train` or `train/labels` to the data set's root
_LAYOUT = "YOLO's YAML lists its classes, as in `names: [jar, tin]`."


class _Yaml(Struct):
    names: list[str] | dict[int, str]
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: tuple[int, int] | None = None


class Classes(Struct):
    path: Path
    names: dict[str, str]  # by each class's number as text
    keypoint_values: int = 0  # how many follow each box
    root: str = ""  # as a YAML file gives it
    splits: list[str] = []  # folders of photos, or files that list photos


def classes_near(folder: Path) -> Classes:
    """From the nearest folder that has a file of classes: this one, or one above it."""
    start = whole_path(folder)
    for each in [start, *start.parents[:_FOLDERS_ABOVE]]:
        found = [read_classes(each / name) for name in CLASS_FILES if file_exists(each / name)]
        if rival := next((other for other in found if other.names != found[0].names), None):
            problem = f"lists other classes than {rival.path.name} beside it"
            raise InputError(found[0].path, problem, "Remove the one that the labels were not made with.")
        if found:
            return found[0]
    raise InputError(
        folder,
        "holds YOLO labels, which number their classes, and no file there or just above names them",
        "Add the data.yaml, or a classes.txt with a name on each line. "
        "`dcgcn-preprocess images` also takes that file as a second path.",
    )


def read_classes(path: Path) -> Classes:
    status = file_on_disk(path).stat()
    return _read_classes(path, (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=4)
def _read_classes(path: Path, version: object) -> Classes:
    read_text_head(path)
    if plain_name(path).endswith((".yaml", ".yml")):
        return _from_yaml(path)
    return Classes(path, dict(_numbered_lines(path)))


def _numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, (line, name) in enumerate(filled_lines(path)):
        if line != number + 1:
            problem = "is blank, so the classes after it could be numbered in two ways"
            raise InputError(f"{path}, line {number + 1}", problem, "Remove the line, or name its class.")
        yield str(number), name


def _from_yaml(path: Path) -> Classes:
    try:
        # This loader builds only texts, lists and dicts. So it runs no code, and a class `no` stays a word.
        content = yaml.load("".join(read_lines(path)), yaml.BaseLoader)
        given = msgspec.convert(content, _Yaml, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(path, f"is not laid out as expected ({error})", _LAYOUT) from error
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(place, f"is not valid YAML ({getattr(error, 'problem', error)})", _LAYOUT) from error
    pairs = given.names.items() if isinstance(given.names, dict) else enumerate(given.names)
    points, values_per_point = given.kpt_shape or (0, 0)
    splits: list[str] = []
    for split in (given.train, given.val, given.test):
        splits += filter(None, [split] if isinstance(split, str) else split)
    names = {str(number): name for number, name in pairs}
    return Classes(path, names, points * values_per_point, given.path, splits)
