"""Photos or feature files, into a feature set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from dcgcn_preprocess.cache.encoding import encode_image, image_header
from dcgcn_preprocess.cache.manifest import FeatureRecipe
from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.extractors import load_extractor
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.feature_set import FeatureSetUpdate, ImageCounts
from dcgcn_preprocess.readers.files import size_on_disk
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.records import Regions, check_regions


@dataclass(frozen=True)
class ImageOptions:
    features: str = "default"
    extractor: str | None = None
    device: str = "auto"
    size: int | None = None
    regions: int | None = None

    def __post_init__(self) -> None:
        check_name(self.features, "--features")
        if self.size is not None and not (64 <= self.size <= 1344 and self.size % 32 == 0):
            raise InputError(
                "--size", f"{self.size} cannot be used", "Give a multiple of 32 from 64 to 1344."
            )
        if self.regions is not None and self.regions < 1:
            raise InputError("--regions", f"{self.regions} cannot be used", "Give 1 or more.")


def add_images(
    writer: CacheWriter,
    photos: Sequence[Path],
    feature_files: Sequence[Path],
    options: ImageOptions,
    job: Job,
) -> ImageCounts:
    """Feature files are taken over the photos beside them, unless the options ask for an extractor."""
    if feature_files and not (options.extractor or options.size or options.regions):
        if photos:
            job.note(
                f"reading the feature files, not the {len(photos):,} photos; --extractor takes the photos"
            )
        return add_feature_files(writer, options.features, feature_files, job)
    if not photos:
        raise InputError(
            feature_files[0], "holds features already", "Leave out --extractor, --size and --regions."
        )
    from dcgcn_preprocess.ingest.photos import add_photos  # Imports torch, which feature files do not need.

    extractor = load_extractor(options.extractor or "siglip", options.device, options.size, options.regions)
    return add_photos(writer, options.features, photos, extractor, job)


_VOTING_IMAGES = 5


def add_feature_files(writer: CacheWriter, name: str, files: Sequence[Path], job: Job) -> ImageCounts:
    update = FeatureSetUpdate(writer, name, job)
    if update.recipe:
        update.require(FeatureRecipe("file", update.recipe.width), f"{files[0]}")
    images = _sound_images(files, job)
    # A new set takes the usual width, so that one odd file at the start cannot turn all others away.
    first = list(islice(images, _VOTING_IMAGES))
    if first and not update.recipe:
        widths = Counter(regions.features.shape[1] for regions, _ in first)
        update.recipe = FeatureRecipe("file", widths.most_common(1)[0][0])
    with writer.draft() as draft:
        for regions, place in chain(first, images):
            try:
                update.require(FeatureRecipe("file", regions.features.shape[1]), place)
            except InputError as error:
                job.reject(error)
                continue
            record = encode_image(regions)
            if update.needs(regions.image_id, image_header(record).fingerprint, place):
                draft.put(regions.image_id.encode(), record)
                update.wrote(regions.image_id, record)
        return update.publish(draft, files)


def _sound_images(files: Sequence[Path], job: Job) -> Iterator[tuple[Regions, str]]:
    """Each with its place, for messages."""
    advance = job.task("reading regions", sum(map(size_on_disk, files)), "bytes")
    for regions in (regions for path in files for regions in read_regions(path, advance)):
        if isinstance(regions, InputError):
            job.reject(regions)
            continue
        place = f"{regions.place}, image {regions.image_id}"
        try:
            check_regions(regions, place)
        except InputError as error:
            job.reject(error)
        else:
            yield regions, place
