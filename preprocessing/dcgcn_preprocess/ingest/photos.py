"""Photos, through an extractor, into a feature set."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from dcgcn_preprocess import encoders
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.memos import PATCHES, memo_key, memo_name
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.extraction import Photo, extracted
from dcgcn_preprocess.ingest.feature_set import FeatureSetUpdate, ImageCounts
from dcgcn_preprocess.ingest.left_out import tell_left_out
from dcgcn_preprocess.ingest.memos import updating
from dcgcn_preprocess.ingest.pixel_hashes import PixelHasher, hashing_pixels
from dcgcn_preprocess.readers.photo_files import LeftOut, PhotoFile, photo_files
from dcgcn_preprocess.readers.sources import is_table, is_tar
from dcgcn_preprocess.records.image_ids import checked_image_id, name_parts, usable_id
from dcgcn_preprocess.records.image_index import first_copies, is_embedded

# Told which photos need extracting, it gives those and their number.
Selection = Callable[[Callable[[Photo], bool], PixelHasher], tuple[Iterable[Photo], int]]


def add_photo_files(
    update: FeatureSetUpdate, paths: Sequence[Path], options: ExtractorOptions, job: Job
) -> ImageCounts:
    def select(is_wanted: Callable[[Photo], bool], hasher: PixelHasher) -> tuple[Iterable[Photo], int]:
        """An archive or a table is read a second time, since it cannot be held."""
        listed = job.accepted(_identified(paths, update, hasher, job))
        waiting = {each.file[:2]: each for each in listed if is_wanted(each)}
        files = (file for file in photo_files(paths, on_bad_row=lambda _: None) if file[:2] in waiting)
        return (waiting.pop(file[:2])._replace(file=file) for file in files), len(waiting)

    sources = list(dict.fromkeys(path if is_tar(path) or is_table(path) else path.parent for path in paths))
    return _add_photos(update, select, sources, options, job)


def add_photo_stream(
    update: FeatureSetUpdate, files: Iterable[PhotoFile], total: int, options: ExtractorOptions, job: Job
) -> ImageCounts:
    """For photos that can be read only once."""

    def photos(hasher: PixelHasher) -> Iterator[Photo | InputError]:
        embedded = set[str]()  # Such an image comes once, however many rows hold it.
        for file in files:
            try:
                image_id = usable_id(update.names.of_record(file.name), file.place)
                if not (is_embedded(file.name) and image_id in embedded):
                    embedded.add(image_id)
                    yield Photo(file, image_id, hasher.fingerprint(file))
            except InputError as error:
                yield error

    def select(is_wanted: Callable[[Photo], bool], hasher: PixelHasher) -> tuple[Iterable[Photo], int]:
        return filter(is_wanted, job.accepted(photos(hasher))), total

    return _add_photos(update, select, [Path("the images")], options, job)


def _add_photos(
    update: FeatureSetUpdate, select: Selection, sources: Sequence[Path], options: ExtractorOptions, job: Job
) -> ImageCounts:
    """Extraction is slow, so what an interrupted or failed command had extracted is used by the next."""
    extractor = encoders.load_extractor(options, update.recipe)
    recipe, needed, resumed = update.require(extractor.recipe, f"{sources[0]}"), set[str](), list[str]()
    with (
        update.writer.draft(resume_as=memo_name(update.name, recipe)) as draft,
        updating(update.writer, memo_name(PATCHES, recipe), repair=job.replace) as patches,
        hashing_pixels(update.writer, repair=job.replace) as hasher,
    ):

        def is_wanted(photo: Photo) -> bool:
            file, image_id, fingerprint = photo
            is_whole = not recipe.has_joint_encoder or patches.has(memo_key(fingerprint))
            if not update.needs(image_id, fingerprint, f"{file.place}, image {image_id}"):
                return not is_whole
            record = draft.left_over(image_id.encode())
            if is_whole and record and update.summary(record).fingerprint == fingerprint:
                update.wrote(image_id, record)
                resumed.append(image_id)
                return False
            needed.add(image_id)
            return True

        photos, total = select(is_wanted, hasher)
        if resumed:
            job.note(f"resuming: {len(resumed):,} photos were already extracted")
        for image_id, fingerprint, encoded, own_patches in extracted(photos, total, options, extractor, job):
            if own_patches:
                patches.put(memo_key(fingerprint), own_patches)
            if image_id in needed:
                needed.remove(image_id)
                draft.put(image_id.encode(), encoded)
                update.wrote(image_id, encoded)
        patches.publish()
        hasher.publish()
        return update.publish(draft, sources)


def _identified(
    paths: Sequence[Path], update: FeatureSetUpdate, hasher: PixelHasher, job: Job
) -> Iterator[Photo | InputError]:
    """The files cannot be read again. An embedded image comes once, however many rows hold it."""
    advance = job.task("listing photos", None, "photos")
    claims = Counter(name_parts(path) for path in paths)
    listed: dict[str, tuple[str, int]] = {}
    left_out = LeftOut()
    for file in photo_files(paths, job.reject, left_out):
        advance(1)
        try:
            checked_image_id(file.name, file.place)
            if claims[name_parts(file.name)] > 1:
                file.photo()  # A corrupt photo must not take the id of a good one.
            fingerprint = hasher.fingerprint(file)
            if listed.setdefault(file.name, (file.place, fingerprint))[1] != fingerprint:
                raise InputError(file.place, "is in the archive twice, with other content", "Remove one.")
        except InputError as error:
            yield error
    tell_left_out(left_out.members, job)
    if left_out.rows:
        job.warn(
            f"rows left out because they have no image: {len(left_out.rows):,}, such as {left_out.rows[0]}"
        )
    same_as = first_copies(listed)
    distinct = {name: own for name, (_, own) in listed.items() if same_as[name] == name}
    ids = update.names.of_files(distinct, are_photos=True, copies=same_as)
    for name, fingerprint in distinct.items():
        try:
            place = listed[name][0]
            yield Photo(PhotoFile(name, place, bytes), usable_id(ids[name], place), fingerprint)
        except InputError as error:
            yield error
