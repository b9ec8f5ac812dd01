"""YOLO's labels, with one text file for each image: one such file, a folder, or a whole data set."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import Advance, file_exists, is_archive, is_folder, size_on_disk
from dcgcn_preprocess.readers.folders import files_in
from dcgcn_preprocess.readers.label_files import LabelFormat, files_per_image
from dcgcn_preprocess.readers.regions.detections import NOT_LISTED, detected_regions
from dcgcn_preprocess.readers.regions.labelled_photos import (
    Labelled,
    name_of_photo,
    swapped,
    whole_path,
    with_photos,
)
from dcgcn_preprocess.readers.regions.yolo_classes import Classes, classes_near, read_classes
from dcgcn_preprocess.readers.regions.yolo_rows import read_rows
from dcgcn_preprocess.readers.sources import is_photo
from dcgcn_preprocess.readers.text import filled_lines
from dcgcn_preprocess.records import Regions

NO_PHOTO = "no photo near its labels gives its size, so it is taken to be square"
_UNIT_SQUARE = 1, 1


def read_labels(path: Path, advance: Advance, names: Path | None) -> Iterator[Regions | InputError]:
    """One file or a folder. `names` is the file of classes, and the default is the nearest."""
    if is_folder(path) or is_archive(path):
        return _scenes(_in_folders(_labels_under(path)), advance, names)
    return _scenes(list(with_photos([path])), advance, names)


def read_data_set(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    """By its file of classes: the splits that the file lists, or else the labels under its folder."""
    classes = read_classes(path)
    if classes.splits:
        # A YAML file often lists a test split that has no labels.
        files = [file for split in classes.splits for file in _labels_of_split(split, classes)]
    else:
        files = _labels_under(path.parent)
    if not files:
        where = f"for {', '.join(classes.splits):.200}" if classes.splits else "under its folder"
        raise InputError(path, f"has no YOLO labels {where}", "Correct it, or name the folder of labels.")
    files = list(dict.fromkeys(files))  # Small data sets validate on their training images.
    lists_photos = any(split.endswith(".txt") for split in classes.splits)
    return _scenes(list(with_photos(files)) if lists_photos else _in_folders(files), advance, path)


def _labels_under(folder: Path) -> list[Path]:
    return files_per_image(folder).get(LabelFormat.YOLO, [])


def _labels_of_split(split: str, classes: Classes) -> list[Path]:
    """`path:` may be another computer's, and Roboflow begins a split with a `../` that leads nowhere."""
    here = classes.path.parent
    split = split.replace("\\", "/")
    for place in (here / classes.root / split, here / split, here / split.removeprefix("../")):
        place = whole_path(place)
        if split.endswith(".txt"):
            files = _labels_of_listed_photos(place) if file_exists(place) else []
        else:
            files = _labels_under(swapped(place, "images", "labels")) or _labels_under(place)
        if files:
            return files
    return []


def _labels_of_listed_photos(listing: Path) -> list[Path]:
    """CVAT begins each path with a folder `data` that its export does not have."""
    files = []
    for _, line in filled_lines(listing):
        photo = line.replace("\\", "/")
        places = (listing.parent / photo, listing.parent / photo.removeprefix("data/"))
        labels = (swapped(place.parent, "images", "labels") / f"{place.stem}.txt" for place in places)
        if label_file := next(filter(file_exists, labels), None):
            files.append(label_file)
    return files


def _in_folders(files: Sequence[Path]) -> list[Labelled]:
    """With the other photos of their folders: YOLO writes no file for a photo in which it found nothing."""
    images = list(with_photos(files))
    label_folders = {
        image.photo.parent: file.parent for file, image in zip(files, images, strict=True) if image.photo
    }
    labelled = {image.photo.with_suffix("") for image in images if image.photo}
    for folder, label_folder in label_folders.items():
        for photo in filter(is_photo, files_in(folder)):
            if photo.with_suffix("") not in labelled:
                images.append(Labelled(None, photo, name_of_photo(photo, label_folder)))
    return images


def _scenes(
    images: Sequence[Labelled], advance: Advance, names: Path | None
) -> Iterator[Regions | InputError]:
    classes_of = cache(lambda folder: read_classes(names) if names else classes_near(folder))
    for image in images:
        if image.label_file is None:
            yield attempt(_unlabelled, image)
        else:
            yield attempt(_scene, image.label_file, image, classes_of(image.label_file.parent))
            advance(size_on_disk(image.label_file))


def _scene(path: Path, image: Labelled, classes: Classes) -> Regions:
    size = _size(image)
    cautions = [] if image.photo else [NO_PHOTO]
    return detected_regions(image.name, read_rows(path, classes, size), size, str(path), cautions=cautions)


def _unlabelled(image: Labelled) -> Regions:
    return detected_regions(image.name, [], _size(image), str(image.photo), cautions=[NOT_LISTED])


def _size(image: Labelled) -> tuple[int, int]:
    from dcgcn_preprocess.readers.photos import photo_size  # Imports Pillow.

    return photo_size(image.photo) if image.photo else _UNIT_SQUARE
