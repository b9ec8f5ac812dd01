"""What depends on both a question and its photo, computed once, whichever of the two came first."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.grounded import decode_patches
from dcgcn_preprocess.cache.memos import (
    ANSWERS,
    GROUNDINGS,
    PATCHES,
    fingerprint,
    memo_key,
    memo_name,
    open_memo,
    question_hash,
)
from dcgcn_preprocess.cache.reader import Cache, FeatureSet, Split
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.memos import updating

if TYPE_CHECKING:
    from dcgcn_preprocess.encoders.grounder import PhotoQuestions

QUESTIONS_PER_BATCH, PHOTOS_PER_BATCH = 128, 16
_Waiting = dict[bytes, tuple[Split, int]]  # by key, where each question stands


def ground_questions(writer: CacheWriter, device: str, job: Job) -> None:
    """Call it after images or questions were added. It also drops what nothing needs any more."""
    cache, sets = Cache(writer.folder), defaultdict[str, list[FeatureSet]](list)
    for name, entry in cache.manifest.features.items():
        if entry.recipe.is_grounded and not entry.relations:  # A joined set has a scene's regions.
            sets[memo_name(GROUNDINGS, entry.recipe)].append(cache.features(name))
    for alike in sets.values():
        recipe = alike[0].recipe
        with (
            updating(writer, memo_name(GROUNDINGS, recipe), repair=job.replace) as groundings,
            updating(writer, memo_name(ANSWERS, recipe), repair=job.replace) as answers,
        ):
            wanted, photos = set[bytes](), set[bytes]()
            for images in alike:
                waiting = defaultdict[str, _Waiting](dict)
                for key, image_id, place in _questions(cache, images):
                    is_stored = [memo.has(key) for memo in (groundings, answers)]
                    if key not in wanted and not all(is_stored):
                        waiting[image_id][key] = place
                    wanted.add(key)
                photos.update(memo_key(fingerprint(images, image_id)) for image_id in images.store_of)
                if waiting:
                    from dcgcn_preprocess.ingest.extraction import grounded  # It imports torch.

                    total = sum(map(len, waiting.values()))
                    for key, *records in grounded(
                        _batches(cache, images, waiting), total, recipe, device, job
                    ):
                        for memo, record in zip((groundings, answers), records, strict=True):
                            if not memo.has(key):  # Runs were trained on the one that is stored.
                                memo.put(key, record)
            answers.publish(wanted)
            groundings.publish(wanted)
        with updating(writer, memo_name(PATCHES, recipe), repair=False) as patches:
            patches.publish(photos)


def _questions(cache: Cache, images: FeatureSet) -> Iterator[tuple[bytes, str, tuple[Split, int]]]:
    """Those in English, which is what detectors and joint encoders read, and about the set's photos."""
    for split in map(cache.split, cache.manifest.splits):
        for position, record in enumerate(split if language_of(split.entry.parser) == ENGLISH else ()):
            if record.image_id in images.store_of:
                key = memo_key(fingerprint(images, record.image_id), question_hash(record.text, record.words))
                yield key, record.image_id, (split, position)


def _batches(
    cache: Cache, images: FeatureSet, waiting: dict[str, _Waiting]
) -> Iterator[tuple[list[bytes], list["PhotoQuestions"]]]:
    from dcgcn_preprocess.encoders.grounder import PhotoQuestions

    patches = open_memo(cache, PATCHES, images.recipe)
    keys, photos = list[bytes](), list[PhotoQuestions]()
    for image_id, own in waiting.items():
        features, own_patches = images.read([image_id]).features, None
        if images.recipe.has_joint_encoder:
            own_patches = decode_patches(patches.get(memo_key(fingerprint(images, image_id)), image_id))
        listed = list(own.items())
        for start in range(0, len(listed), QUESTIONS_PER_BATCH):
            part = listed[start : start + QUESTIONS_PER_BATCH]
            records: list[QuestionRecord] = [split[position] for _, (split, position) in part]
            keys += [key for key, _ in part]
            photos.append(
                PhotoQuestions(
                    features, own_patches, [each.text for each in records], [each.tree for each in records]
                )
            )
            if len(keys) >= QUESTIONS_PER_BATCH or len(photos) == PHOTOS_PER_BATCH:
                yield keys, photos
                keys, photos = [], []
    if keys:
        yield keys, photos
