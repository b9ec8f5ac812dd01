"""Photos, through an extractor, into a feature set."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
from PIL import Image
from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.cache.encoding import encode_image
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.extractors.base import Extractor
from dcgcn_preprocess.files import stream_checksum
from dcgcn_preprocess.image_ids import canonical_image_id, checked_image_id
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.feature_set import FeatureSetUpdate, ImageCounts
from dcgcn_preprocess.readers.files import open_binary
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_preprocess.records import Regions, check_regions
from dcgcn_preprocess.workers import usable_cores

MOST_DECODERS = 8


class _Photo(NamedTuple):
    path: Path
    image_id: str
    fingerprint: int


class _Resized(NamedTuple):
    photo: _Photo
    size: tuple[int, int]  # before resizing
    pixels: Image.Image


def add_photos(
    writer: CacheWriter, name: str, paths: Sequence[Path], extractor: Extractor, job: Job
) -> ImageCounts:
    """Extraction is slow, so what an interrupted or failed command had extracted is used by the next."""
    update = FeatureSetUpdate(writer, name, job)
    update.require(extractor.recipe, f"{paths[0]}")
    update.recipe = extractor.recipe
    with writer.draft(resume_as=xxh3_64_hexdigest(msgspec.json.encode([name, extractor.recipe]))) as draft:
        waiting, resumed = [], 0
        for photo in _fingerprinted(paths, job):
            if not update.needs(photo.image_id, photo.fingerprint, f"{photo.path}, image {photo.image_id}"):
                continue
            record = draft.left_over(photo.image_id.encode())
            if record and update.summary(record).fingerprint == photo.fingerprint:
                update.wrote(photo.image_id, record)
                resumed += 1
            else:
                waiting.append(photo)
        if resumed:
            job.note(f"resuming: {resumed:,} photos were already extracted")

        advance = job.task("extracting regions", len(waiting), "photos")
        for batch in _batches_of_one_shape(waiting, extractor, job):
            found = extractor.extract([resized.pixels for resized in batch])
            for (photo, size, _), (features, boxes, scene) in zip(batch, found, strict=True):
                scene = None if update.is_unnamed else scene
                regions = Regions(photo.image_id, features, boxes * (size * 2), size, str(photo.path), scene)
                check_regions(regions, regions.place)
                encoded = encode_image(regions, photo.fingerprint)
                draft.put(photo.image_id.encode(), encoded)
                update.wrote(photo.image_id, encoded)
            advance(len(batch))
        return update.publish(draft, list(dict.fromkeys(path.parent for path in paths)))


def _fingerprinted(paths: Sequence[Path], job: Job) -> Iterator[_Photo]:
    advance = job.task("listing photos", len(paths), "photos")
    claims = Counter(canonical_image_id(path.name) for path in paths)
    for path in paths:
        advance(1)
        try:
            image_id = checked_image_id(path.name, str(path))
            if claims[image_id] > 1:
                read_photo(path)  # A corrupt photo must not take the id of a good one.
            with open_binary(path) as stream:
                fingerprint = int(stream_checksum(stream), 16)
        except InputError as error:
            job.reject(error)
        else:
            yield _Photo(path, image_id, fingerprint)


def _batches_of_one_shape(
    photos: Iterable[_Photo], extractor: Extractor, job: Job
) -> Iterator[list[_Resized]]:
    """Nothing is padded, so a photo's regions do not depend on the photos beside it."""
    by_shape: defaultdict[tuple[int, int], list[_Resized]] = defaultdict(list)
    for decoding in _decoded_ahead(photos, extractor):
        try:
            resized = decoding.result()
        except InputError as error:
            job.reject(error)
            continue
        shape = resized.pixels.size
        by_shape[shape].append(resized)
        if len(by_shape[shape]) == extractor.batch_size:
            yield by_shape.pop(shape)
    yield from by_shape.values()


def _decoded_ahead(photos: Iterable[_Photo], extractor: Extractor) -> Iterator[Future[_Resized]]:
    """In order. Pillow lets go of the interpreter, so threads decode while the extractor runs."""

    def decode(photo: _Photo) -> _Resized:
        upright = read_photo(photo.path)
        return _Resized(photo, upright.size, extractor.resized(upright))

    pool, ahead = ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)), deque[Future[_Resized]]()
    try:
        for photo in photos:
            ahead.append(pool.submit(decode, photo))
            if len(ahead) > 2 * extractor.batch_size:
                yield ahead.popleft()
        yield from ahead
    finally:
        pool.shutdown(cancel_futures=True)
