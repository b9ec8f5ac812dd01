"""Which images are copies of one another. Copies have the same *picture*, whatever files they came in."""

from collections.abc import Sequence

from PIL import Image
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.cache.memos import Memo, fingerprint, memo_key
from dcgcn_preprocess.cache.reader import Cache, FeatureSet

# The memo that has, for each photo's file, a hash of its upright RGB pixels as a little-endian uint64.
PIXEL_HASHES = "pixels"


def pixel_hash(photo: Image.Image) -> int:
    """The picture of an upright RGB photo."""
    return xxh3_64_intdigest(photo.tobytes(), seed=photo.width)


def pictures(images: FeatureSet, image_ids: Sequence[str]) -> list[int]:
    """A hash of each photo's pixels. Where the cache has none, the image's content stands in."""
    contents = images.contents(image_ids)
    if images.recipe.extractor == "file":
        return contents
    cache = Cache(images.folder)
    memo = Memo(cache.stores[entry] for entry in cache.manifest.memos.get(PIXEL_HASHES, []))
    if not memo.store_of:
        return contents
    hashes = _pixel_hashes(images, image_ids, memo)
    # Joining scenes to photos makes a set that lacks their files' fingerprints. The photos' own set has them.
    for name, entry in cache.manifest.features.items():
        lacking = [image_id for image_id in image_ids if image_id not in hashes]
        if lacking and name != images.name and entry.recipe.extractor == images.recipe.extractor:
            hashes |= _pixel_hashes(cache.features(name), lacking, memo)
    return [hashes.get(image_id, content) for image_id, content in zip(image_ids, contents, strict=True)]


def _pixel_hashes(images: FeatureSet, image_ids: Sequence[str], memo: Memo) -> dict[str, int]:
    hashes = {}
    for image_id in image_ids:
        if image_id in images.store_of and (key := memo_key(fingerprint(images, image_id))) in memo:
            hashes[image_id] = int.from_bytes(memo.get(key, image_id), "little")
    return hashes
