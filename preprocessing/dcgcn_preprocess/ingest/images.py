"""Photos, feature files or scene graphs, into a feature set."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import stream_checksum
from dcgcn_preprocess.cache.encoding import decode_image, encode_image
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.feature_set import FeatureSetUpdate, ImageCounts
from dcgcn_preprocess.ingest.joining import joined
from dcgcn_preprocess.ingest.left_out import tell_left_out
from dcgcn_preprocess.readers.files import is_archive, is_folder, open_binary, size_on_disk
from dcgcn_preprocess.readers.label_files import LabelFormat, label_format, labels_by_format, with_their_names
from dcgcn_preprocess.readers.left_out import counted_by_kind
from dcgcn_preprocess.readers.regions import files_of_one_image, holds_scene_graphs, read_regions
from dcgcn_preprocess.readers.sources import find_sources, is_feature_file
from dcgcn_preprocess.readers.values import paths_in
from dcgcn_preprocess.records import Regions, check_regions, odd_boxes
from dcgcn_preprocess.records.boxes import check_box_format, could_be_xywh
from dcgcn_preprocess.records.image_ids import canonical_image_id, usable_id
from dcgcn_preprocess.records.recipe import FeatureRecipe

_VOTING_IMAGES = 5


@dataclass(frozen=True)
class ImageOptions:
    features: str
    join: str | None
    boxes: str | None
    photos: ExtractorOptions

    def __post_init__(self) -> None:
        check_name(self.features, "--features")
        check_box_format(self.boxes)


def write_images(writer: CacheWriter, sources: Any, options: ImageOptions, job: Job) -> ImageCounts:
    update = FeatureSetUpdate(writer, options.features, job)
    if paths := paths_in(sources):
        counts = _from_files(paths, update, options, job)
    else:
        counts = _from_values(sources, update, options, job)
    summary = f"{counts.added:,} images added, {counts.replaced:,} replaced, {counts.unchanged:,} unchanged"
    job.note(f"feature set {options.features!r}: {summary}")
    return counts


def _from_files(
    paths: Sequence[Path], update: FeatureSetUpdate, options: ImageOptions, job: Job
) -> ImageCounts:
    """Feature files are taken over the photos beside them, unless the options ask for an extractor."""
    found = find_sources(paths)
    photos, files = found.photos, found.feature_files
    tell_left_out(found.left_out, job)
    if found.originals:
        job.warn(
            f"left out files that have a namesake in a commoner format: {counted_by_kind(found.originals)}"
        )
    graphs = [path for path in files if not is_feature_file(path) and holds_scene_graphs(path)]
    if graphs and (photos or len(graphs) < len(files)):
        remedy = "Add the photos or features first. Then add the graphs with --join default --features NAME."
        raise InputError(graphs[0], "holds scene graphs, and the other sources do not", remedy)
    if photos and (options.photos.asks_for_photos or not files):
        _check_fit(options, photos[0], are_photos=True)
        _mention_labels(paths, job)
        from dcgcn_preprocess.ingest.photos import add_photo_files  # Imports torch.

        return add_photo_files(update, photos, options.photos, job)
    _check_fit(options, files[0], are_photos=False)
    if photos:
        job.note(f"reading the feature files, not the {len(photos):,} photos; --extractor takes the photos")
    names_for = with_their_names(files)
    for path in set(files) - names_for.keys():
        job.note(f"taking only names from {path}")
    files = list(names_for)
    ids = _ids_by_place(files, update)
    advance = job.task("reading regions", _bytes_to_read(files), "bytes")
    rows = job.accepted(
        row for path, names in names_for.items() for row in read_regions(path, advance, options.boxes, names)
    )
    named = (replace(row, image_id=ids[row.place]) if row.place in ids else row for row in rows)
    return _add_regions(named, files, update, options, job)


def _mention_labels(paths: Sequence[Path], job: Job) -> None:
    for folder in (path for path in paths if is_folder(path) or is_archive(path)):
        for kind, sources in labels_by_format(folder).items():
            instead = {
                LabelFormat.YOLO: "their data.yaml or classes.txt",
                LabelFormat.VOC: "the .xml files, or a folder with only those",
            }.get(kind, sources[0])
            job.note(f"reading the photos of {folder}, not its {kind}; for scenes, name {instead}")


def _bytes_to_read(files: Sequence[Path]) -> int | None:
    """Not known where a path stands for other files."""
    if any(is_folder(path) or label_format(path) is LabelFormat.YOLO_CLASSES for path in files):
        return None
    return sum(map(size_on_disk, files))


def _from_values(values: Any, update: FeatureSetUpdate, options: ImageOptions, job: Job) -> ImageCounts:
    from dcgcn_preprocess.readers.images import image_records

    records = job.accepted(image_records(values, options.boxes))
    if (first := next(records, None)) is None:
        raise InputError("the images", "hold no usable image", "Give pairs of an id and an image.")

    def of_one_kind() -> Iterator[Any]:
        for record in chain([first], records):
            if type(record) is not type(first):
                problem = f"is not of the same kind as {first.place}"
                raise InputError(
                    record.place, problem, "Give photos, and features or scenes, to separate sets."
                )
            yield record

    _check_fit(options, first.place, are_photos=not isinstance(first, Regions))
    if isinstance(first, Regions):
        return _add_regions(of_one_kind(), [Path("the images")], update, options, job)
    from dcgcn_preprocess.ingest.photos import add_photo_stream  # Imports torch.

    return add_photo_stream(update, of_one_kind(), length_hint(values) + 1, options.photos, job)


def _check_fit(options: ImageOptions, place: object, are_photos: bool) -> None:
    if are_photos and (options.join or options.boxes):
        raise InputError("--join" if options.join else "--boxes", "is not for photos", "Leave it out.")
    if not are_photos and options.photos.asks_for_photos:
        raise InputError(place, "holds features already", "Leave out --extractor and its flags.")


def _add_regions(
    rows: Iterable[Regions],
    sources: Sequence[Path],
    update: FeatureSetUpdate,
    options: ImageOptions,
    job: Job,
) -> ImageCounts:
    images, detected = _with_warnings(job.accepted(_sound(rows, update)), job), None
    first = list(islice(images, _VOTING_IMAGES))
    if options.join:
        detected = update.cache.features(options.join)
        if not detected.recipe.width or options.features == options.join:
            remedy = "Name a set of features after --join, and a new set after --features."
            raise InputError("--join", f"cannot join {options.join!r} into {options.features!r}", remedy)
        update.require(detected.recipe, f"{sources[0]}")
    elif first:  # A new set takes the usual width, so that one odd file cannot turn all others away.
        ((usual, _),) = Counter(regions.features.shape[1] for regions in first).most_common(1)
        known = update.recipe
        update.require(
            FeatureRecipe("file", known.width if known and known.extractor == "file" else usual),
            f"{sources[0]}",
        )
    with update.writer.draft() as draft:
        for regions in chain(first, images):
            try:
                if detected:
                    regions = _with_features(regions, detected)
                else:
                    update.require(FeatureRecipe("file", regions.features.shape[1]), regions.place)
            except InputError as error:
                job.reject(error)
            else:
                update.add(draft, regions.image_id, encode_image(regions), regions.place)
        return update.publish(draft, sources)


def _with_warnings(images: Iterable[Regions], job: Job) -> Iterator[Regions]:
    """Gives each of the readers' cautions once, after the last image."""
    ids = defaultdict[str, list[str]](list)
    for regions in images:
        for caution in regions.cautions:
            ids[caution].append(regions.image_id)
        yield regions
    for caution, (first, *others) in ids.items():
        more = f" (and {len(others):,} more)" if others else ""
        job.warn(f"image {first}{more}: {caution}")


def _with_features(described: Regions, detected: FeatureSet) -> Regions:
    image_id, place = described.image_id, described.place
    if described.features.shape[1]:
        raise InputError(place, "is not a scene graph, which --join needs", "Leave out --join.")
    if image_id not in detected.store_of:
        raise InputError(place, f"has no features in {detected.name!r}", "Add them to that set.")
    record = detected.store_of[image_id].get(image_id.encode())
    return joined(decode_image(record, detected.recipe.width, image_id, place), described)


def _ids_by_place(files: Sequence[Path], update: FeatureSetUpdate) -> dict[str, str]:
    own_files = (file for path in files for file in files_of_one_image(path))
    names = {file: str(file.absolute()).removesuffix(".gz") for file in own_files}
    claims, contents = Counter(map(canonical_image_id, names.values())), {}
    for file, name in names.items():
        contents[name] = name
        if claims[canonical_image_id(name)] > 1:  # Copies, as in an archive beside its folder, are one image.
            with suppress(InputError), open_binary(file) as stream:
                contents[name] = stream_checksum(stream)
    ids = update.names.of_files(contents, are_photos=False) if contents else {}
    return {str(file): ids[name] for file, name in names.items()}


def _sound(rows: Iterable[Regions], update: FeatureSetUpdate) -> Iterator[Regions | InputError]:
    """Each with its id in the cache, which its place also gives."""
    inverted, all_fit_xywh = None, True
    for regions in rows:
        image_id = update.names.of_record(regions.name) if regions.name else regions.image_id
        if regions.alias:
            update.names.add_alias(image_id, regions.alias)
        regions = replace(regions, image_id=image_id, place=(place := f"{regions.place}, image {image_id}"))
        if all_fit_xywh := all_fit_xywh and not regions.box_format and could_be_xywh(regions):
            inverted = inverted or ((regions.boxes[:, 2:] < regions.boxes[:, :2]).any() and place)
        try:
            usable_id(image_id, place)
            check_regions(regions, place)
            if regions.features.shape[1] and not regions.is_sized:
                raise InputError(place, "has no width and height", "Give the image's, in pixels.")
            if oddity := odd_boxes(regions):
                raise InputError(place, oddity, "To keep them as they are, add --boxes xyxy.")
            yield regions
        except InputError as error:
            yield error
    if inverted and all_fit_xywh:  # Skipping the inverted ones would keep the others, misread.
        problem = "has an inverted box, and every image's boxes would fit as x, y, width and height"
        raise InputError(inverted, problem, "Say which they are, with --boxes xywh or --boxes xyxy.")
