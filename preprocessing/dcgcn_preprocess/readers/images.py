"""From whatever a user has of an image to its record: `Regions`, or a `PhotoFile` to extract them from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import is_archive, is_folder
from dcgcn_preprocess.readers.folders import files_under
from dcgcn_preprocess.readers.label_files import label_format, labels_in
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files, photo_in_row
from dcgcn_preprocess.readers.questions.cells import image_in
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.readers.regions.detections import NOT_LISTED
from dcgcn_preprocess.readers.regions.numpy_files import array_regions
from dcgcn_preprocess.readers.regions.scene_graphs import read_scene
from dcgcn_preprocess.readers.sources import find_sources, is_scene_file
from dcgcn_preprocess.readers.values import numbered, plain_value
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.boxes import in_pixels
from dcgcn_preprocess.records.image_ids import canonical_image_id, checked_image_id, identifier, is_photo_name
from dcgcn_preprocess.records.image_index import ImageIndex, could_be_one, fits_alias

_KINDS = "Give a PIL image, a path, a scene with `objects`, or dict(features=, boxes=, width=, height=)."


def image_record(
    image: Any, place: str = "the image", image_id: int | str | None = None, boxes: str | None = None
) -> Regions | PhotoFile:
    """From a PIL image, a photo's bytes, a path, a scene, a mapping of arrays, or (features, boxes[, size]).

    `image_id` chooses among the images of a file, and `boxes` is as for --boxes.
    """
    name = "image" if image_id is None else str(image_id)
    if (content := image_in(image, place)[0]) is not None:
        return PhotoFile(name, place, partial(bytes, content))
    if isinstance(image, str | PathLike):
        return _in_file(Path(image), image_id, boxes)
    if isinstance(image, tuple | list) and len(image) in (2, 3):
        size = plain_value(image[2]) if image[2:] else []
        sides = dict(zip(("width", "height"), size if isinstance(size, list) else [size], strict=False))
        image = {"features": image[0], "boxes": image[1], **sides}
    if not isinstance(image, Mapping):
        raise InputError(place, f"cannot be taken from this {type(image).__name__}", _KINDS)
    if "objects" in image:
        return read_scene(plain_value(image), name, place, boxes)
    return in_pixels(array_regions(image, name, place), boxes)


def _in_file(path: Path, image_id: int | str | None, boxes: str | None) -> Regions | PhotoFile:
    rows: Iterator[Any]
    if not path.is_dir():
        rows = photo_files([path]) if find_sources([path]).photos else read_regions(path, boxes=boxes)
    elif labels := labels_in(path):
        rows = (row for source in labels for row in read_regions(source, boxes=boxes))
    else:
        raise InputError(path, "is a folder", "Name one photo or feature file.")
    found: list[Any] = []
    bad_row = None
    for row in islice(rows, 2 if image_id is None else None):
        if isinstance(row, InputError):
            bad_row = bad_row or row
        elif image_id is None:
            # The labels of one image need no id, even if they imply empty scenes for others.
            if not (found and isinstance(row, Regions) and NOT_LISTED in row.cautions):
                found.append(row)
        elif isinstance(row, Regions) and row.alias and not is_photo_name(image_id):
            # The rest is read too, since one image's id may be another's file name.
            if fits_alias(image_id, row.alias) or could_be_one(image_id, row.name):
                found.append(row)
        elif could_be_one(image_id, row.name if isinstance(row, PhotoFile) else row.name or row.image_id):
            found.append(row)
            if canonical_image_id(image_id) == canonical_image_id(row.name) != row.name:
                continue  # A namesake in another folder may follow.
            break
    if bad_row and image_id is None:
        raise bad_row
    if found[1:]:
        remedy = f"Choose one, as with --image {found[0].name or found[0].image_id} (image_id= in Python)."
        raise InputError(path, "holds several images", remedy)
    if not found:
        remedy = f"Check the id. It may be in a bad row, such as {bad_row}" if bad_row else "Check the id."
        raise InputError(path, f"holds no image {image_id or ''}".strip(), remedy)
    return found[0]


def label_sources(path: Path) -> list[Path]:
    """What to read of a detector's labels. In a folder, they come before photos and after scene graphs."""
    if is_folder(path) or is_archive(path):
        return [] if any(map(is_scene_file, files_under(path))) else labels_in(path)
    return [path] if label_format(path) else []


def labelled_scenes(
    sources: Sequence[Path], wanted: Collection[str], asked_in: Path, ignore_folders: bool, boxes: str | None
) -> Iterator[tuple[str, Regions]]:
    """Each of the `wanted` names with its scene. Only the scenes that a name could mean are kept."""
    stems = set(map(canonical_image_id, wanted))
    scenes: dict[str, Regions] = {}  # by place
    files = []
    for row in (row for source in sources for row in read_regions(source, boxes=boxes)):
        if isinstance(row, InputError):
            raise row
        names = [name for name in (row.name, row.alias) if name]
        if not stems.isdisjoint(map(canonical_image_id, names)):
            scenes[row.place] = row
            files += [(row.place, name) for name in names]
    index = ImageIndex(files)
    matched = index.join(wanted, [asked_in.parent, Path()])
    for name in matched.ambiguous:
        raise matched.ambiguity(name, asked_in)
    places = {name: matched.ids[name] for name in wanted}
    if ignore_folders:
        places |= {name: index.find_anywhere(name) or "" for name in wanted if places[name] not in scenes}
    if missing := [name for name in wanted if places[name] not in scenes]:
        problem = f"lacks {len(missing):,} of the images of {asked_in}, such as {', '.join(missing[:5])}"
        remedy = "Give their labels with --images."
        if any(map(index.find_anywhere, missing)):
            remedy += " If the ones in other folders are the same images, add --ignore-folders."
        raise InputError(sources[0], problem, remedy)
    return ((name, scenes[place]) for name, place in places.items())


def image_records(source: Any, boxes: str | None) -> Iterator[Regions | PhotoFile | InputError]:
    """From pairs of an id and an image, or from rows with a column of photos. A bad one is yielded."""
    for place, item in numbered(source, "the images"):
        try:
            if isinstance(item, Mapping) and "objects" not in item:
                yield from photo_in_row(plain_value(item), place, Path())
            elif isinstance(item, Mapping):
                yield read_scene(plain_value(item), None, place, boxes)
            elif isinstance(item, str | PathLike):
                yield image_record(item, place, boxes=boxes)
            elif isinstance(item, tuple | list) and len(item) == 2:
                name = identifier(plain_value(item[0]), "image id", place)
                image_id, record = checked_image_id(name, place), image_record(item[1], place, boxes=boxes)
                if isinstance(record, PhotoFile):
                    yield record._replace(name=str(name))
                else:
                    yield replace(record, image_id=image_id, name=str(name))
            else:
                raise InputError(place, "is not a pair of an id and an image", _KINDS)
        except InputError as error:
            yield error
