"""Finds the photos and feature files among the files and folders that a user names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import (
    archive_members,
    file_exists,
    is_archive,
    is_folder,
    plain_name,
    read_head,
)
from dcgcn_preprocess.readers.folders import walk
from dcgcn_preprocess.readers.label_files import label_format, labels_in
from dcgcn_preprocess.readers.parquet import image_columns
from dcgcn_preprocess.records.image_ids import PHOTO_SUFFIXES

_FEATURE_NAME = re.compile(r"\.(tsv(\.[0-9]+)?|npz|npy|hdf5|h5)$")
_SIDE_FILE_NAME = re.compile(
    r"(_info\.npy|\.pkl|\.lineidx|idx\.json|(^|[._])(hw|labels?|predictions|linelist|questions)\.tsv|\.img\.tsv)$"
)
_SCENE_NAME = re.compile(r"scene(s|_?graphs)\.jsonl?$")
# How PNG, JPEG, WebP, TIFF, GIF and BMP begin in base64.
BASE64_IMAGE = r"data:image/[\w.+-]+;base64,|(?=iVBORw0KGgo|/9j/[247]|UklGR|SUkqA|TU0AK|R0lGOD|Qk\S{6}AAAA)"
_PHOTO_MAGIC = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"II*\0", b"MM\0*")


@dataclass(frozen=True)
class Sources:
    photos: list[Path]  # one in a zip archive is `archive.zip/member`; a tar archive or a table is one
    feature_files: list[Path]  # scenes and labels too; an archive, or a folder of labels, is listed whole


def find_sources(paths: Sequence[Path]) -> Sources:
    photos: set[Path] = set()
    feature_files: set[Path] = set()
    for path in paths:
        found = _sources_in(path)
        photos.update(found.photos)
        feature_files.update(found.feature_files)
    if not photos and not feature_files:
        raise InputError(", ".join(map(str, paths)), "holds no features", "Name the feature file itself.")
    return Sources(sorted(photos, key=str), sorted(feature_files, key=str))


def is_photo(path: Path) -> bool:
    return path.name.lower().endswith(PHOTO_SUFFIXES)


def is_tar(path: Path) -> bool:
    return plain_name(path).endswith((".tar", ".tgz"))


def _is_parquet(path: Path) -> bool:
    return plain_name(path).endswith((".parquet", ".pq"))


def is_table(path: Path) -> bool:
    """Whether it may be a table that holds or names photos. A TSV or JSON file may hold regions instead."""
    name = plain_name(path)
    if not name.endswith((".tsv", ".json", ".jsonl")):
        return _is_parquet(path) or name.endswith((".csv", ".xlsx"))
    head = read_head(path, 2**16).decode(errors="replace")
    if name.endswith(".tsv"):
        return bool({"question", "image"} & set(head.lstrip().partition("\n")[0].lower().split()))
    return '"objects"' not in head and bool(re.search(f'"(?:{BASE64_IMAGE})', head))


def is_feature_file(path: Path) -> bool:
    name = plain_name(path)
    return bool(_FEATURE_NAME.search(name)) and not _SIDE_FILE_NAME.search(name)


def is_scene_file(path: Path) -> bool:
    return bool(_SCENE_NAME.search(plain_name(path)))


def _sources_in(path: Path) -> Sources:
    if not is_folder(path) and not is_archive(path):
        return _named_file(path)
    found, scene_files, packed = Sources([], []), list[Path](), list[Path]()
    for file in walk(path) if path.is_dir() else [path]:
        members = archive_members(file) if is_archive(file) else [file]
        found.photos.extend(filter(is_photo, members))
        if (
            members == [file]
            and plain_name(file).endswith(".tsv")
            and is_feature_file(file)
            and is_table(file)
        ):
            packed.append(file)
        elif any(map(is_feature_file, members)):
            found.feature_files.append(file)
        scene_files += filter(is_scene_file, members)
        packed += [member for member in members if is_tar(member) or _is_parquet(member)]
    if not found.photos and not found.feature_files:
        if scene_files:
            return Sources([], scene_files)
        if packed := [file for file in packed if not _is_parquet(file) or image_columns(file)]:
            return Sources(packed, [])
        if labels := labels_in(path):
            return Sources([], labels)
        raise InputError(
            path,
            "holds no photos and no feature files",
            f"Photos end in {', '.join(PHOTO_SUFFIXES)}, and feature files in .tsv, .npz, .npy or .hdf5. "
            "For scene graphs, give the JSON file instead of its folder.",
        )
    return found


def _named_file(path: Path) -> Sources:
    """A file named outright counts whatever its suffix, except for the side files that `*` sweeps in."""
    if not file_exists(path):
        raise InputError(path, "does not exist", "Check the path.")
    if is_tar(path) or is_photo(path) or is_table(path):
        return Sources([path], [])
    if _SIDE_FILE_NAME.search(plain_name(path)):
        return Sources([], [])
    if label_format(path):
        return Sources([], [path])
    is_odd_photo = not is_feature_file(path) and read_head(path, 1024).startswith(_PHOTO_MAGIC)
    return Sources([path], []) if is_odd_photo else Sources([], [path])
