"""An outside detector's feature files, into a feature set."""

from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.cache.image_records import encode_image, image_header
from dcgcn_preprocess.cache.manifest import FeatureRecipe
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.ingest.feature_set import FeatureSetUpdate, ImageCounts
from dcgcn_preprocess.ingest.job import Job
from dcgcn_preprocess.ingest.region_checks import check_image_id, check_regions
from dcgcn_preprocess.readers.regions import read_regions


def add_feature_files(writer: CacheWriter, name: str, files: Sequence[Path], job: Job) -> ImageCounts:
    update = FeatureSetUpdate(writer, name, job)
    if update.recipe:
        update.require(FeatureRecipe("file", update.recipe.width), f"{files[0]}")
    advance = job.task("reading regions", sum(path.stat().st_size for path in files), "bytes")
    with writer.draft() as draft:
        for regions in (regions for path in files for regions in read_regions(path, advance)):
            if isinstance(regions, InputError):
                job.reject(regions)
                continue
            place = f"{regions.place}, image {regions.image_id}"
            recipe = FeatureRecipe("file", regions.features.shape[1])
            try:
                check_image_id(regions.image_id, regions.place)
                check_regions(regions, place)
                update.require(recipe, place)
            except InputError as error:
                job.reject(error)
                continue
            update.recipe = recipe
            record = encode_image(regions)
            if update.needs(regions.image_id, image_header(record).fingerprint, place):
                draft.put(regions.image_id.encode(), record)
                update.wrote(regions.image_id, record)
        return update.publish(draft, files)
