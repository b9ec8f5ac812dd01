"""`add_images`, `add_questions` and `split`: the one way into a cache, for the command and for Python.

Their keywords are the command's flags. Bad input raises `InputError`, and the cache stays as it was.
Each imports only the readers that it needs.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from dcgcn_preprocess.base.plugins import load_plugin
from dcgcn_preprocess.base.ranks import current_world
from dcgcn_preprocess.cache.manifest import read_manifest, staging
from dcgcn_preprocess.cache.writer import CacheWriter, writing
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.feature_set import ImageCounts
from dcgcn_preprocess.ingest.grounding import ground_questions
from dcgcn_preprocess.readers.values import paths_in

Place = str | PathLike[str]
Pairs = str | Sequence[str] | Mapping[str, Any]
Result = TypeVar("Result")


def add_images(
    cache: Place,
    sources: Place | Iterable[Any],
    *,
    features: str = "default",
    join: str | None = None,
    boxes: str | None = None,
    extractor: str | None = None,
    detector: str | None = None,
    joint_encoder: str | None = None,
    precision: str | None = None,
    regions: int | None = None,
    size: int | None = None,
    keep_duplicates: bool = False,
    device: str = "auto",
    plugin: Place | Sequence[Place] = (),
    replace: bool = False,
    skip_bad: bool = False,
    verbose: bool = False,
) -> ImageCounts:
    """Add photos, region features or scene graphs to a cache, as `dcgcn-preprocess images` does.

    The keywords are that command's flags. If the input is bad, this raises `InputError` and leaves the cache
    unchanged.

    Args:
        cache: The cache's folder. It is created if it does not exist.
        sources: A path or a list of paths, a DataFrame or a `datasets.Dataset` with a column of images, or
            any iterable of `(id, image)`. An image is a PIL image, a path, a scene as a dict, or a dict with
            the keys of an `.npz` file: `features` `[n, width]`, `boxes` `[n, 4]`, `width` and `height`.
        verbose: Show the command's messages and progress bars.

    Returns:
        The numbers of images that were `added`, `replaced` and `unchanged`.
    """
    from dcgcn_preprocess.ingest.images import ImageOptions, write_images

    _load_plugins(plugin)
    photos = ExtractorOptions(
        extractor=extractor and fspath(extractor),
        device=device,
        size=size,
        regions=regions,
        keep_duplicates=keep_duplicates,
        detector=detector,
        joint_encoder=joint_encoder,
        precision=precision,
    )
    options = ImageOptions(features, join, boxes, photos)
    job = Job(replace, skip_bad, verbose)
    # Photos take long to extract, so they are kept even if grounding then fails. The same command continues.
    return _change(
        cache, device, job, lambda writer: write_images(writer, sources, options, job), is_staged=False
    )


def add_questions(
    cache: Place,
    questions: Place | Iterable[Any],
    split: str,
    *,
    annotations: Place | None = None,
    image_data: Place | None = None,
    genome_photos: bool = False,
    field: Pairs = (),
    where: Pairs = (),
    separator: str | None = None,
    choices_from: int | str | None = None,
    metric: str | None = None,
    images_in: Place | None = None,
    ignore_folders: bool = False,
    allow_missing_images: bool = False,
    language: str | None = None,
    parser: Place = "spacy",
    device: str = "auto",
    plugin: Place | Sequence[Place] = (),
    replace: bool = False,
    skip_bad: bool = False,
    verbose: bool = False,
) -> int:
    """Add a split of questions to a cache, as `dcgcn-preprocess questions` does.

    The keywords are that command's flags. If the input is bad, this raises `InputError` and leaves the cache
    unchanged.

    Args:
        cache: The cache's folder.
        questions: A path or a list of paths, a DataFrame, a `datasets.Dataset`, or any iterable of dicts.
        split: The name to store the questions under.
        field, where: A dict such as `{"question": "Frage"}`, or a list such as `["question=Frage"]`.
        verbose: Show the command's messages and progress bars.

    Returns:
        The number of questions in the split.
    """
    from dcgcn_preprocess.ingest.questions import SplitOptions, write_split
    from dcgcn_preprocess.readers.questions import read_questions
    from dcgcn_preprocess.readers.questions.source import ReadOptions

    _load_plugins(plugin)
    reading = ReadOptions.parse(field, where, images_in, metric, separator, choices_from)
    reading = dataclasses.replace(reading, awaits_images=True)
    options = SplitOptions(split, fspath(parser), language, allow_missing_images, ignore_folders)
    job = Job(replace, skip_bad, verbose)

    def read(finds_image: Callable[[object], bool]) -> Any:
        sources: list[Any] = paths_in(questions) or [questions]
        return read_questions(
            *sources,
            annotations=Path(annotations) if annotations else None,
            image_data=Path(image_data) if image_data else None,
            genome_photos=genome_photos,
            options=reading,
            finds_image=finds_image,
        )

    written = _change(cache, device, job, lambda writer: write_split(writer, read, options, job))
    current_world().on_main(lambda: written.announce(job))
    return written.entry.questions


def split(
    cache: Place,
    name: str,
    into: Mapping[str, float] | str,
    *,
    group: str | None = None,
    device: str = "auto",
    plugin: Place | Sequence[Place] = (),
    replace: bool = False,
    verbose: bool = False,
) -> dict[str, int]:
    """Divide a split into parts that share no image, as `dcgcn-preprocess split` does.

    Args:
        cache: The cache's folder.
        name: The split to divide.
        into: Each part's name and share, such as `{"train": 0.8, "val": 0.2}`.
        group: A field of the questions, such as `"patient"`. Questions with the same value stay in one part.
            By default it is the field that this split, or the one that it was cut from, was divided by.

    Returns:
        The number of questions in each part.
    """
    from dcgcn_preprocess.ingest.dividing import checked_shares, divide_split

    _load_plugins(plugin)
    shares, job = checked_shares(into), Job(replace, skip_bad=False, verbose=verbose)
    current_world().on_main(lambda: read_manifest(Path(cache)))  # A mistyped folder must not become a cache.
    return _change(cache, device, job, lambda writer: divide_split(writer, name, shares, group, job))


def _load_plugins(plugins: Place | Sequence[Place]) -> None:
    for plugin in [plugins] if isinstance(plugins, str | PathLike) else plugins:
        load_plugin(fspath(plugin))


def _change(
    cache: Place, device: str, job: Job, write: Callable[[CacheWriter], Result], is_staged: bool = True
) -> Result:
    """A change that `is_staged` is published together with its groundings, or not at all."""

    def task() -> Result:
        with writing(Path(cache)) as writer, job, staging(writer.folder) if is_staged else nullcontext():
            result = write(writer)
            ground_questions(writer, device, job)
        if job.skipped:
            job.warn(f"bad rows skipped: {job.skipped:,}")
        return result

    return current_world().on_main(task)
