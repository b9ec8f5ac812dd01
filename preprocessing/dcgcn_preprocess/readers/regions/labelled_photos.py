"""Where the photo of a YOLO or VOC file is, and what its image is therefore called."""

from collections import Counter
from collections.abc import Iterator, Sequence
from os.path import abspath
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.readers.files import file_exists
from dcgcn_preprocess.records.image_ids import PHOTO_SUFFIXES, canonical_image_id

# The folder of photos that goes with a folder of labels, in the layouts of Ultralytics, VOC and Label Studio.
_PHOTO_FOLDERS = {"labels": ("images", "JPEGImages"), "annotations": ("JPEGImages", "images")}
_SUFFIXES = (*PHOTO_SUFFIXES, *map(str.upper, PHOTO_SUFFIXES))


class Labelled(NamedTuple):
    label_file: Path | None
    photo: Path | None
    name: str


def whole_path(path: Path) -> Path:
    """Without `..`. Links are kept, since `images` is often one."""
    return Path(abspath(path))  # noqa: PTH100


def swapped(path: Path, old: str, new: str) -> Path:
    """With the innermost part that is called `old`, in any letter case, renamed."""
    parts = list(path.parts)
    if positions := [position for position, part in enumerate(parts) if part.lower() == old]:
        parts[positions[-1]] = new
    return Path(*parts)


def photo_folders(label_folder: Path) -> list[Path]:
    """Where the photos may be, the likeliest first."""
    folder = whole_path(label_folder)
    twins = [swapped(folder, old, new) for old, names in _PHOTO_FOLDERS.items() for new in names]
    # Ultralytics saves its drawings of the predictions just above their `labels`.
    above = [folder.parent] if folder.name == "labels" else []
    return list(dict.fromkeys([*(twin for twin in twins if twin != folder), folder, *above]))


def name_of_photo(photo: Path, label_folder: Path) -> str:
    """A drawing of predictions has the size of its photo, but says nothing of that photo's folder."""
    return photo.name if photo.parent == whole_path(label_folder).parent else str(photo)


def with_photos(label_files: Sequence[Path]) -> Iterator[Labelled]:
    """Without its photo, an image has a folder in its name only if another has the same stem."""
    stems = Counter(canonical_image_id(_stem(file)) for file in label_files)
    folders = {folder: photo_folders(folder) for folder in {file.parent for file in label_files}}
    for file in label_files:
        stem = _stem(file)
        places = (folder / (stem + suffix) for folder in folders[file.parent] for suffix in _SUFFIXES)
        photo = next(filter(file_exists, places), None)
        if stems[canonical_image_id(stem)] > 1:
            yield Labelled(file, photo, str(photo or folders[file.parent][0] / stem))
        else:
            yield Labelled(file, photo, name_of_photo(photo, file.parent) if photo else stem)


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem
