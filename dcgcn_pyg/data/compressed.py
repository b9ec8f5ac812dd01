"""A long list of values that are seldom read, in a fraction of their memory."""

import zlib
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, msgpack

BLOCK = 32  # values. Larger blocks compress better, and take longer to read one value from.
_split = msgpack.Decoder(list[Raw]).decode


class CompressedList:
    """Holds what JSON can. Each read gives new objects, which the reader may change."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._last: list[Any] = []

    def append(self, value: Any) -> None:
        self._last.append(value)
        if len(self._last) == BLOCK:
            self._blocks.append(zlib.compress(msgpack.encode(self._last), 1))
            self._last = []

    def take(self, positions: Iterable[int]) -> list[Any]:
        return [msgpack.decode(self._block(at // BLOCK)[at % BLOCK]) for at in positions]

    def _block(self, number: int) -> list[Raw]:
        is_last = number == len(self._blocks)
        return _split(msgpack.encode(self._last) if is_last else zlib.decompress(self._blocks[number]))
