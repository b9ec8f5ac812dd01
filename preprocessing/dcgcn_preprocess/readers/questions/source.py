"""What every question format is handed: the file, the user's options, and a first look inside."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.json_files import Document, object_or_empty, read_json
from dcgcn_preprocess.readers.text import read_text_head
from dcgcn_preprocess.records import Question

Rows = Iterator[Question | InputError]
Row = TypeVar("Row")


@dataclass
class Source:
    path: Path
    annotations: Path | None = None
    image_data: Path | None = None
    genome_photos: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def head(self) -> str:
        return read_text_head(self.path)

    @cached_property
    def document(self) -> Document:
        """The file as one JSON value, or an empty one if it is not JSON."""
        return read_json(self.path, Document) if self.head.startswith(("[", "{")) else {}

    @cached_property
    def first_record(self) -> dict[str, msgspec.Raw]:
        """Of a JSON list."""
        return object_or_empty(self.document[0]) if isinstance(self.document, list) and self.document else {}


def convert_rows(rows: Iterable[tuple[str, Row]], convert: Callable[[Row, int, str], Question]) -> Rows:
    """Calls `convert(row, position, place)` for each (place, row), and yields what it returns or raises."""
    for position, (place, row) in enumerate(rows, 1):
        try:
            yield convert(row, position, place)
        except InputError as error:
            yield error
