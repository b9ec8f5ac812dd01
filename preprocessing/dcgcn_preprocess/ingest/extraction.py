"""Photos and questions through pretrained networks: in batches, shared between `torchrun`'s ranks."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from rich import filesize

from dcgcn_preprocess import encoders
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.memory import keep_freed_memory
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.base.ranks import current_world
from dcgcn_preprocess.base.workers import usable_cores
from dcgcn_preprocess.cache.encoding import encode_image
from dcgcn_preprocess.cache.grounded import encode_answers, encode_grounding, encode_patches
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.encoders.base import Extractor, Seen
from dcgcn_preprocess.encoders.blip import training_overlap
from dcgcn_preprocess.encoders.grounder import Grounder, PhotoQuestions
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.readers.photo_files import PhotoFile
from dcgcn_preprocess.records import check_regions
from dcgcn_preprocess.records.recipe import FeatureRecipe

MOST_DECODERS = 8
LONG_SECONDS = 30  # A shorter job gets no estimate.


class Photo(NamedTuple):
    file: PhotoFile
    image_id: str
    fingerprint: int


class Extracted(NamedTuple):
    image_id: str
    fingerprint: int
    record: bytes
    patches: bytes  # empty without a joint encoder


class Grounded(NamedTuple):
    key: bytes
    grounding: bytes
    answers: bytes


class _Resized(NamedTuple):
    image_id: str
    fingerprint: int
    place: str
    size: tuple[int, int]  # before resizing
    pixels: Any


class Estimate:
    """Says once, from the first batch, how long a job will take and how much disk it needs."""

    def __init__(self, reporter: Reporter, total: int, what: str, advice: str = "") -> None:
        self._reporter, self._total, self._what, self._advice = reporter, total, what, advice

    def after(self, done: int, seconds: float, size: int) -> None:
        total, self._total = self._total, 0
        if (seconds := seconds * total / done / current_world().size) >= LONG_SECONDS:
            length = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(seconds / 60, 1):.0f} min"
            self._reporter.note(
                f"{total:,} {self._what} will take about {length} and "
                f"{filesize.decimal(size * total // done)} of disk. "
                f"If you stop it, the same command resumes. {self._advice}".strip()
            )


def extracted(
    photos: Iterable[Photo], total: int, options: ExtractorOptions, extractor: Extractor, job: Job
) -> Iterator[Extracted]:
    """`extractor` was loaded from `options`, and `total` counts the photos."""
    if not total:
        return
    remaining = iter(photos)
    first = list(islice(remaining, 1))
    if warning := training_overlap(extractor.recipe, (photo.file.name for photo in first)):
        job.warn(warning)
    photos = chain(first, remaining)
    advance = job.task("extracting regions", total, "photos")
    estimate = Estimate(job, total, "photos", extractor.advice)
    start = partial(_Worker, options, extractor.recipe)
    for batch, seconds in current_world().share(start, _batches_of_one_shape(photos, extractor, job)):
        estimate.after(len(batch), seconds, sum(len(each.record) + len(each.patches) for each in batch))
        yield from batch
        advance(len(batch))


class _Worker:
    def __init__(self, options: ExtractorOptions, recipe: FeatureRecipe) -> None:
        keep_freed_memory()
        self._extractor = encoders.load_extractor(options, recipe)

    def __call__(self, batch: list[_Resized]) -> tuple[list[Extracted], float]:
        """With the seconds that it took."""
        self._extractor.load_networks()
        started = time.monotonic()
        results = []
        for photo, found in zip(batch, self._extractor.extract([each.pixels for each in batch]), strict=True):
            seen = Seen(*found)
            regions = seen.regions(photo.image_id, photo.size, photo.place)
            check_regions(regions, photo.place)
            record = encode_image(regions, photo.fingerprint)
            patches = b"" if seen.patches is None else encode_patches(seen.patches)
            results.append(Extracted(photo.image_id, photo.fingerprint, record, patches))
        return results, time.monotonic() - started


def grounded(
    batches: Iterable[tuple[list[bytes], list[PhotoQuestions]]],
    total: int,
    recipe: FeatureRecipe,
    device: str,
    job: Job,
) -> Iterator[Grounded]:
    """Each question's records. `total` counts the questions."""
    advance, estimate = job.task("grounding", total, "questions"), Estimate(job, total, "questions")
    for batch, seconds in current_world().share(partial(_GroundingWorker, recipe, device), batches):
        estimate.after(len(batch), seconds, sum(len(each.grounding) + len(each.answers) for each in batch))
        yield from batch
        advance(len(batch))


class _GroundingWorker:
    def __init__(self, recipe: FeatureRecipe, device: str) -> None:
        keep_freed_memory()
        self._grounder = Grounder(encoders.load_extractor(ExtractorOptions(device=device), recipe))

    def __call__(self, batch: tuple[list[bytes], list[PhotoQuestions]]) -> tuple[list[Grounded], float]:
        self._grounder.load_networks()
        keys, photos = batch
        started = time.monotonic()
        records = [
            Grounded(key, encode_grounding(grounding), encode_answers(grounding))
            for key, grounding in zip(keys, self._grounder.ground(photos), strict=True)
        ]
        return records, time.monotonic() - started


def _batches_of_one_shape(
    photos: Iterable[Photo], extractor: Extractor, job: Job
) -> Iterator[list[_Resized]]:
    """Nothing is padded, so a photo's regions do not depend on the photos beside it."""
    by_shape: defaultdict[tuple[int, int], list[_Resized]] = defaultdict(list)
    for decoding in _decoded_ahead(photos, extractor):
        try:
            resized = decoding.result()
        except InputError as error:
            job.reject(error)
            continue
        shape = extractor.input_shape(resized.size)
        by_shape[shape].append(resized)
        if len(by_shape[shape]) == extractor.batch_size:
            yield by_shape.pop(shape)
    yield from by_shape.values()


def _decoded_ahead(photos: Iterable[Photo], extractor: Extractor) -> Iterator[Future[_Resized]]:
    """In order. Pillow lets go of the interpreter, so threads decode while the extractor runs."""

    def decode(photo: Photo) -> _Resized:
        upright = photo.file.photo()
        return _Resized(*photo[1:], photo.file.place, upright.size, extractor.resized(upright))

    pool, ahead = ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)), deque[Future[_Resized]]()
    try:
        for photo in photos:
            ahead.append(pool.submit(decode, photo))
            if len(ahead) > 2 * extractor.batch_size:
                yield ahead.popleft()
        yield from ahead
    finally:
        pool.shutdown(cancel_futures=True)
