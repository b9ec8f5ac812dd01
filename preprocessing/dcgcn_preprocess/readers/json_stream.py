"""A JSON file read a record at a time, so that memory holds one however large the file is."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dcgcn_preprocess.limits import MAX_RECORD_CHARACTERS
from dcgcn_preprocess.readers.files import Advance, ignore_progress, open_binary
from dcgcn_preprocess.readers.json_files import FIX_THE_FILE, json_error, typing_mistake

CHUNK_BYTES, _DEEPEST = 2**13, 1_000
_HALF_A_PAIR = re.compile(rb"\\u[dD][89abAB]\w\w[^\\]")  # ijson would read it as a question mark.


class _Limited:
    """Stops a record that is too long, or so deeply nested that ijson's paths would fill the memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size, self.depth = file, 0, 0
        self._start = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)

    def read(self, size: int) -> bytes:
        if not size:  # ijson looks whether it gets bytes or text.
            return b""
        chunk, self._start = self._start + self._file.read(size), b""
        self.size += len(chunk)
        self.depth += sum(map(chunk.count, b"[{")) - sum(map(chunk.count, b"]}"))
        if self.size > MAX_RECORD_CHARACTERS or self.depth > _DEEPEST:
            raise ValueError(f"a record is over {MAX_RECORD_CHARACTERS:,} characters, or too deep")
        if _HALF_A_PAIR.search(chunk.replace(b"\\\\", b"  ")):
            raise ValueError("half of a Unicode surrogate pair")
        return chunk


def streamed(
    path: Path, items: str | None = None, advance: Advance = ignore_progress, objects: type | None = None
) -> Iterator[tuple[str, str | None, Any]]:
    """The place, key and value of each member of the file's object, or of each of the `items`.

    `items` is a path such as `questions.item`. JSON's objects are made as `objects`, or else as dicts.
    """
    import ijson

    with open_binary(path, advance) as file:
        limited, number = _Limited(file), 0
        options = {"use_float": True, "map_type": objects, "buf_size": CHUNK_BYTES}
        records = ijson.items(limited, items, **options) if items else ijson.kvitems(limited, "", **options)
        try:
            for number, record in enumerate(records, 1):
                limited.size = limited.depth = 0
                key, value = (None, record) if items else record
                yield f"{path}, record {number}", key, value
        except (ijson.JSONError, ValueError) as error:
            place = f"{path}, record {number + 1}"
            raise typing_mistake(path) or json_error(error, place, FIX_THE_FILE) from error
