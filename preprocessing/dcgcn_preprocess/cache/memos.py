"""What pretrained networks made of a photo, or of a question about it, kept so that it is computed once.

A memo is keyed by the content of its input. So it is never stale, and all splits and sets share it.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.grounded import decode_answers, decode_grounding
from dcgcn_preprocess.cache.reader import Cache, FeatureSet
from dcgcn_preprocess.cache.store import Store
from dcgcn_preprocess.records.grounding import Grounding, OwnAnswers
from dcgcn_preprocess.records.recipe import FeatureRecipe

PATCHES, GROUNDINGS, ANSWERS = "patches", "groundings", "answers"


def memo_name(kind: str, recipe: FeatureRecipe) -> str:
    return f"{kind}-{xxh3_64_hexdigest(msgspec.json.encode(recipe, order='sorted'))}"


def question_hash(text: str, words: Sequence[str]) -> int:
    return xxh3_64_intdigest("\n".join([text, *words]).encode())


def memo_key(*hashes: int) -> bytes:
    """Of a photo's fingerprint, and for a grounding also its `question_hash`."""
    return b"".join(b"%016x" % each for each in hashes)


class Memo:
    def __init__(self, stores: Iterable[Store], place: object = "") -> None:
        self.store_of = {key: store for store in stores for key in store.keys()}  # noqa: SIM118
        self.sizes, self._place = Counter(self.store_of.values()), place

    def __contains__(self, key: bytes) -> bool:
        return key in self.store_of

    def get(self, key: bytes, image_id: str) -> memoryview:
        if key not in self.store_of:
            raise InputError(
                self._place,
                f"lacks what the encoders make of image {image_id} and its questions",
                "Repeat `dcgcn-preprocess images` with its photos, which continues where it stopped.",
            )
        return self.store_of[key].get(key)


def open_memo(cache: Cache, kind: str, recipe: FeatureRecipe) -> Memo:
    entries = cache.manifest.memos.get(memo_name(kind, recipe), [])
    return Memo((cache.stores[entry] for entry in entries), cache.folder)


def fingerprint(images: FeatureSet, image_id: str) -> int:
    """Of the photo's bytes."""
    return struct.unpack_from("<Q", images.record(image_id))[0]


class StoredGroundings:
    def __init__(self, images: FeatureSet) -> None:
        cache = Cache(images.folder)
        self._images = images
        self._groundings = open_memo(cache, GROUNDINGS, images.recipe)
        self._answers = open_memo(cache, ANSWERS, images.recipe)

    @property
    def lacks_answers(self) -> bool:
        """Whether some questions were added by a version that did not keep the joint encoder's answers."""
        return not self._groundings.store_of.keys() <= self._answers.store_of.keys()

    def read(self, asked: Iterable[tuple[str, int]]) -> list[Grounding]:
        """For pairs of an image's id and a `question_hash`."""
        groundings = []
        for image_id, question in asked:
            key = memo_key(fingerprint(self._images, image_id), question)
            grounding = decode_grounding(bytes(self._groundings.get(key, image_id)))
            groundings.append(grounding._replace(answers=self._answers_at(key, image_id)))
        return groundings

    def answers(self, asked: Iterable[tuple[str, int]]) -> list[OwnAnswers]:
        """Only the joint encoder's answers."""
        return [
            self._answers_at(memo_key(fingerprint(self._images, id), question), id) for id, question in asked
        ]

    def _answers_at(self, key: bytes, image_id: str) -> OwnAnswers:
        return decode_answers(self._answers.get(key, image_id)) if key in self._answers else ()
