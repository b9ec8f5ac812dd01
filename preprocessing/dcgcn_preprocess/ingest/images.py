"""Photos or feature files, into a feature set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.extractors import load_extractor
from dcgcn_preprocess.ingest.feature_files import add_feature_files
from dcgcn_preprocess.ingest.feature_set import ImageCounts
from dcgcn_preprocess.ingest.job import Job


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
