"""Recognises the files in which detectors and labelling tools write boxes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import is_archive, is_folder, open_binary, plain_name
from dcgcn_preprocess.readers.folders import files_under


class LabelFormat(StrEnum):
    COCO = "COCO annotations"
    COCO_RESULTS = "COCO results"
    YOLO = "YOLO labels"
    YOLO_CLASSES = "YOLO classes"
    VOC = "Pascal VOC"
    VRD = "VRD"


# The names under which Ultralytics, Roboflow, LabelImg, Label Studio and CVAT list YOLO's classes.
CLASS_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")
_CLASS_FILE = re.compile(r"\.(ya?ml|names|labels)$|^classes\.txt$")
_OTHER_TEXT = re.compile(r"(classes|train|val|valid|trainval|test|readme.*|license)\.txt")
_YOLO_ROW = re.compile(r"[0-9][0-9.e+]*([ \t,;]+[-+]?[0-9.][-+0-9.e]*){4}(?![^\s,;])", re.IGNORECASE)
_VOC_ROOT = re.compile(r"<annotation[\s>/]")
_HEAD_BYTES = 2**20
# The formats that have one file for each image, by their suffix.
_SUFFIXES = {".txt": LabelFormat.YOLO, ".xml": LabelFormat.VOC}


def label_format(path: Path) -> LabelFormat | None:
    """Of a file, or of a folder or an archive with one file for each image."""
    if is_folder(path) or is_archive(path):
        return next(iter(files_per_image(path)), None)
    if _CLASS_FILE.search(name := plain_name(path)):
        return LabelFormat.YOLO_CLASSES
    if not name.endswith((".json", *_SUFFIXES)):
        return None
    with open_binary(path) as stream:
        head = stream.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace").lstrip()
    if name.endswith(".xml"):
        return LabelFormat.VOC if _VOC_ROOT.search(head.replace("\0", "")) else None  # It may be UTF-16.
    if name.endswith(".txt"):
        return LabelFormat.YOLO if not head or _YOLO_ROW.match(head) else None
    return _json_format(head)


def _json_format(head: str) -> LabelFormat | None:
    keys = {key.lower() for key in re.findall(r'"(\w+)"\s*:', head)}
    if keys & {"objects", "question", "questions"}:
        return None
    if head.startswith("["):
        return LabelFormat.COCO_RESULTS if {"image_id", "category_id"} <= keys else None
    if {"predicate", "subject", "category"} <= keys:
        return LabelFormat.VRD
    has_coco_parts = keys & {"images", "annotations", "categories"}
    return LabelFormat.COCO if has_coco_parts and keys & {"categories", "file_name", "bbox"} else None


def _format_if_readable(path: Path) -> LabelFormat | None:
    """A file that nobody named may be anything."""
    with suppress(InputError):
        return label_format(path)
    return None


def json_labels(files: Iterable[Path]) -> dict[LabelFormat, list[Path]]:
    found = defaultdict[LabelFormat, list[Path]](list)
    for file in files:
        if plain_name(file).endswith(".json") and (kind := _format_if_readable(file)):
            found[kind].append(file)
    return dict(found)


def files_per_image(root: Path) -> dict[LabelFormat, list[Path]]:
    """YOLO's and VOC's files. One sound file vouches for its folder, so a damaged one is not passed over."""
    groups = defaultdict[tuple[Path, LabelFormat], list[Path]](list)
    for file in files_under(root):
        if (kind := _SUFFIXES.get(file.suffix.lower())) and not _OTHER_TEXT.fullmatch(file.name.lower()):
            groups[file.parent, kind].append(file)
    found = defaultdict[LabelFormat, list[Path]](list)
    for (folder, kind), files in groups.items():
        # An empty text file proves nothing, except among `labels`.
        may_be_empty = "labels" in folder.absolute().parts[-2:]
        if any(_format_if_readable(file) is kind and (may_be_empty or _has_text(file)) for file in files):
            found[kind] += files
    return dict(found)


def _has_text(path: Path) -> bool:
    with open_binary(path) as stream:
        return bool(stream.read(1024).strip())


def labels_by_format(folder: Path) -> dict[LabelFormat, list[Path]]:
    """What to read for each format in a folder or an archive: the JSON files, or else the folder itself."""
    return json_labels(files_under(folder)) | {kind: [folder] for kind in files_per_image(folder)}


def labels_in(folder: Path) -> list[Path]:
    """What to read for the one format in a folder or an archive."""
    found = labels_by_format(folder)
    if len(found) > 1:
        raise InputError(folder, f"holds {' and '.join(found)}", "Name the files or the folder of one.")
    return next(iter(found.values()), [])


def with_their_names(paths: Sequence[Path]) -> dict[Path, Path | None]:
    """Each path to read, with the one among `paths` that names its classes. That one is not read itself."""
    formats = {path: label_format(path) for path in paths}
    pairs: dict[Path, Path | None] = dict.fromkeys(paths)
    for numbered, naming in (
        (LabelFormat.COCO_RESULTS, LabelFormat.COCO),
        (LabelFormat.YOLO, LabelFormat.YOLO_CLASSES),
    ):
        takers = [path for path in paths if formats[path] is numbered]
        givers = [path for path in paths if formats[path] is naming]
        if takers and givers[1:]:
            problem = f"could take its classes from {givers[0]} or {givers[1]}"
            raise InputError(takers[0], problem, "Name one of them.")
        if takers and givers:
            pairs |= dict.fromkeys(takers, givers[0])
            del pairs[givers[0]]
    return pairs
