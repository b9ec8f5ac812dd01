"""Hashing the pixels of photos while they are listed, so that `cache.pictures` can find copies."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.workers import usable_cores
from dcgcn_preprocess.cache.memos import memo_key
from dcgcn_preprocess.cache.pictures import PIXEL_HASHES, pixel_hash
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.ingest.extraction import MOST_DECODERS
from dcgcn_preprocess.ingest.memos import MemoUpdate, updating
from dcgcn_preprocess.readers.photo_files import PhotoFile


class PixelHasher:
    def __init__(self, memo: MemoUpdate, pool: ThreadPoolExecutor) -> None:
        self._memo = memo
        self._pool = pool
        self._under_way: dict[bytes, Future[bytes]] = {}

    def fingerprint(self, file: PhotoFile) -> int:
        """The hash of the file's bytes. If the memo lacks the file, a thread hashes its pixels too."""
        content = file.read()
        fingerprint = xxh3_64_intdigest(content)
        key = memo_key(fingerprint)
        if key not in self._under_way and not self._memo.has(key):
            self._under_way[key] = self._pool.submit(_pixel_hash, file._replace(read=lambda: content))
            self._collect(leaving=MOST_DECODERS)
        return fingerprint

    def publish(self) -> None:
        self._collect(leaving=0)
        self._memo.publish()

    def _collect(self, leaving: int) -> None:
        while len(self._under_way) > leaving:
            oldest = next(iter(self._under_way))
            with suppress(InputError):  # Extraction reports a photo that cannot be decoded.
                self._memo.put(oldest, self._under_way.pop(oldest).result())


@contextmanager
def hashing_pixels(writer: CacheWriter, repair: bool) -> Iterator[PixelHasher]:
    with (
        updating(writer, PIXEL_HASHES, repair) as memo,
        ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)) as pool,
    ):
        yield PixelHasher(memo, pool)


def _pixel_hash(file: PhotoFile) -> bytes:
    return pixel_hash(file.photo()).to_bytes(8, "little")
