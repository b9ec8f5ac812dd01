"""Users' own questions as CSV or TSV, under a header that names the columns."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.questions.fields import field_name, question_from_fields
from dcgcn_preprocess.readers.questions.source import Rows, Source
from dcgcn_preprocess.readers.text import read_lines

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]{0,17})(\.00?)?")
_QUOTE_CELLS = 'Put quotes around a cell that holds the separator or a quote, and double its own quotes ("").'


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def recognises(source: Source) -> bool:
    return not source.head.startswith(("[", "{")) and _find_header(source) is not None


def read(source: Source) -> Rows:
    header = _find_header(source)
    assert header is not None
    fields = [field_name(name) for name in header.names]
    if repeated := [field for field in fields if field and fields.count(field) > 1]:
        place = f"{source.path}, line {header.line}"
        raise InputError(
            place,
            f"two columns are named {repeated[0]}",
            "Keep one; several answers go in one `answers` cell.",
        )
    for column, name in enumerate(header.names):
        # A repeated name gets its column's number, so that neither hides the other.
        is_repeated = name and name in header.names[:column]
        fields[column] = fields[column] or (f"{name} {column + 1}" if is_repeated else name)
    if extra := [field for field in fields if field and not field_name(field)]:
        source.notes.append(f"These columns of {source.path} are not used in training: {', '.join(extra)}.")
    return _questions(source, header, fields)


def _find_header(source: Source) -> _Header | None:
    for number, line in enumerate(islice(read_lines(source.path), _LINES_SEARCHED), 1):
        for delimiter in _DELIMITERS:
            names = [name.strip().strip('"') for name in line.split(delimiter)]
            if {"image_id", "question"} <= set(map(field_name, names)):
                return _Header(
                    number, delimiter, _trimmed(next(csv.reader([line[: 2**16]], delimiter=delimiter)))
                )
    return None


def _questions(source: Source, header: _Header, fields: list[str | None]) -> Rows:
    for position, (place, cells) in enumerate(_rows(source, header), 1):
        try:
            if isinstance(cells, csv.Error):
                raise InputError(place, f"is not a valid row ({cells})", _QUOTE_CELLS)
            if len(cells) < len(fields):
                problem = f"has {len(cells)} cells under {len(fields)} columns"
                raise InputError(
                    place, problem, "Complete the row, with empty cells if need be, or remove it."
                )
            if len(_trimmed(cells)) > len(fields):
                raise InputError(place, f"has {len(cells)} cells under {len(fields)} columns", _QUOTE_CELLS)
            record: dict[str | None, str | int] = dict(zip(fields, map(str.strip, cells), strict=False))
            if number := _WHOLE_NUMBER.fullmatch(str(record.get("question_id"))):
                record["question_id"] = int(number[1])
            yield question_from_fields(record, position, place)
        except InputError as error:
            yield error


def _rows(source: Source, header: _Header) -> Iterator[tuple[str, list[str] | csv.Error]]:
    lines = islice(read_lines(source.path), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        first = header.line + reader.line_num + 1
        cells: list[str] | csv.Error
        try:
            cells = next(reader)
            if _trimmed(cells) in ([], header.names):  # joined files repeat the header
                continue
        except StopIteration:
            return
        except csv.Error as error:
            cells = error
        last = header.line + reader.line_num
        yield f"{source.path}, " + (f"line {first}" if first == last else f"lines {first} to {last}"), cells


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets add on the right."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
