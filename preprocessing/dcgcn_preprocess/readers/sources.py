"""Finds the photos and feature files among the files and folders that a user names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
from dcgcn_preprocess.readers.left_out import could_hold_images, counted_by_kind
from dcgcn_preprocess.readers.parquet import image_columns
from dcgcn_preprocess.readers.photo_signatures import PHOTO_SIGNATURE, SIGNATURE_BYTES, has_no_extension
from dcgcn_preprocess.records.image_ids import COMMON_PHOTO_SUFFIXES, PHOTO_SUFFIXES

_FEATURE_NAME = re.compile(r"\.(tsv(\.[0-9]+)?|npz|npy|hdf5|h5)$")
_SIDE_FILE_NAME = re.compile(
    r"(_info\.npy|\.pkl|\.lineidx|idx\.json|(^|[._])(hw|labels?|predictions|linelist|questions)\.tsv|\.img\.tsv)$"
)
_SCENE_NAME = re.compile(r"scene(s|_?graphs)\.jsonl?$")
# How PNG, JPEG, WebP, TIFF, GIF, BMP, HEIC and AVIF begin in base64.
_BASE64_STARTS = r"iVBORw0KGgo|/9j/[247]|UklGR|SUkqA|TU0AK|R0lGOD|Qk\S{6}AAAA|AAAA\SGZ0eXB"
BASE64_IMAGE = rf"data:image/[\w.+-]+;base64,|(?={_BASE64_STARTS})"
_OTHER_PICTURE = re.compile(r"\.(gif|jp2|jxl|svg|psd|p[bgp]m|nii|svs|dng|cr[23]|nef|arw)$")


@dataclass(frozen=True)
class Sources:
    photos: list[Path]  # one in a zip archive is `archive.zip/member`; a tar archive or a table is one
    feature_files: list[Path]  # scenes and labels too; an archive, or a folder of labels, is listed whole
    # Of folders and zip archives:
    left_out: list[Path] = field(default_factory=list, compare=False)  # what is neither
    originals: list[Path] = field(default_factory=list, compare=False)  # not read, since an export is


def find_sources(paths: Sequence[Path]) -> Sources:
    found = list(map(_sources_in, paths))
    photos = {photo for each in found for photo in each.photos}
    feature_files = {file for each in found for file in each.feature_files}
    if not photos and not feature_files:
        raise InputError(", ".join(map(str, paths)), "holds no features", "Name the feature file itself.")
    left_out = {file for each in found for file in each.left_out} - photos - feature_files
    originals = {file for each in found for file in each.originals} - photos
    return Sources(*(sorted(files, key=str) for files in (photos, feature_files, left_out, originals)))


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


def _begins_as_photo(path: Path) -> bool:
    return bool(PHOTO_SIGNATURE.match(read_head(path, SIGNATURE_BYTES)))


def _is_listed_photo(path: Path) -> bool:
    """For a file that nobody named, which may be anything."""
    if has_no_extension(path) and not is_feature_file(path):
        with suppress(InputError):
            return _begins_as_photo(path)
    return is_photo(path)


def _exported(photos: Sequence[Path]) -> set[Path]:
    """Such as `a.dcm` or `a.heic` beside `a.png`. Both would claim one id."""
    is_common = {photo: photo.name.lower().endswith(COMMON_PHOTO_SUFFIXES) for photo in photos}
    exports = {photo.with_suffix("") for photo in photos if is_common[photo]}
    others = (photo for photo in photos if not is_common[photo])
    return {photo for photo in others if (photo.with_suffix("") if is_photo(photo) else photo) in exports}


def _sources_in(path: Path) -> Sources:
    if not is_folder(path) and not is_archive(path):
        return _named_file(path)
    photos, feature_files, packed, others = list[Path](), list[Path](), list[Path](), list[Path]()
    for file in walk(path) if path.is_dir() else [path]:
        members = archive_members(file) if is_archive(file) else [file]
        for member in members:
            if _is_listed_photo(member):
                photos.append(member)
            elif not (is_feature_file(member) or _SIDE_FILE_NAME.search(plain_name(member))):
                others.append(member)
        if (
            members == [file]
            and plain_name(file).endswith(".tsv")
            and is_feature_file(file)
            and is_table(file)
        ):
            packed.append(file)
            others.append(file)
        elif any(map(is_feature_file, members)):
            feature_files.append(file)
        packed += [member for member in members if is_tar(member) or _is_parquet(member)]
    if photos or feature_files:
        originals = _exported(photos)
        return Sources(
            [photo for photo in photos if photo not in originals], feature_files, others, [*originals]
        )
    if scene_files := list(filter(is_scene_file, others)):
        return Sources([], scene_files, others)
    if packed := [file for file in packed if not _is_parquet(file) or image_columns(file)]:
        return Sources(packed, [], others)
    if labels := labels_in(path):
        unread = (file for file in others if could_hold_images(file) and not label_format(file))
        return Sources([], labels, list(unread))
    raise InputError(
        path,
        "holds no photos and no feature files" + (f", only {counted_by_kind(others)}" if others else ""),
        f"Photos end in {', '.join(PHOTO_SUFFIXES)}, and feature files in .tsv, .npz, .npy or .hdf5. "
        "For scene graphs, give the JSON file instead of its folder.",
    )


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
    is_odd_photo = not is_feature_file(path) and _begins_as_photo(path)
    if not is_odd_photo and _OTHER_PICTURE.search(plain_name(path)):
        raise InputError(path, "is a kind of picture that is not read", "Save it as PNG or JPEG.")
    return Sources([path], []) if is_odd_photo else Sources([], [path])
