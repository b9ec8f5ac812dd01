"""Large JSON files, decoded a record at a time: as Python objects they would take many times their size."""

import codecs
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_JSON_BYTES, MAX_RECORD_CHARACTERS
from dcgcn_preprocess.readers.files import open_binary, plain_name, read_whole
from dcgcn_preprocess.readers.json_syntax import syntax_error
from dcgcn_preprocess.readers.text import SAVE_AS_UTF8, read_text_head

JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
FIX_THE_FILE = "Fix it there or, if it is cut short, download it again."
Layout = TypeVar("Layout")
Document = list[msgspec.Raw] | dict[str, msgspec.Raw]


def read_json(path: Path, kind: Any) -> Any:
    """The whole file as `kind`. With `Document`, the parts stay undecoded views of the file's bytes."""
    read_text_head(path)
    content = read_whole(path, MAX_JSON_BYTES)
    if content.startswith(codecs.BOM_UTF8):
        del content[: len(codecs.BOM_UTF8)]
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError as error:
        raise InputError(
            path, f"holds something else ({error})", "Check that it is the right file."
        ) from error
    except JSON_ERRORS as error:
        if mistake := typing_mistake(path):
            raise mistake from error
        offset = re.search(r"\(byte ([0-9]+)\)", str(error))
        line = content.count(b"\n", 0, int(offset[1]) if offset else len(content)) + 1
        raise json_error(error, f"{path}, line {line}", FIX_THE_FILE) from error


def typing_mistake(path: Path) -> InputError | None:
    """Of a file that is not valid JSON. A large one was not typed, and is not read again."""
    with open_binary(path) as stream:
        content = stream.read(MAX_RECORD_CHARACTERS + 1)
    if len(content) > MAX_RECORD_CHARACTERS:
        return None
    try:
        return syntax_error(content.decode("utf-8-sig"), path)
    except UnicodeError:
        return None


def refuse_text_before_json(path: Path) -> None:
    """For a file in no known format, which may be JSON under a comment, or as pasted from a chat."""
    is_named_so = plain_name(path).endswith((".json", ".jsonl"))
    if is_named_so and read_text_head(path).startswith(("/", "#", "`")) and (mistake := typing_mistake(path)):
        raise mistake


def inside(raw: msgspec.Raw) -> Document:
    """The parts of a list or an object. Any other value has none."""
    try:
        return msgspec.json.decode(raw, type=Document)
    except JSON_ERRORS:
        return []


def decode_record(decoder: msgspec.json.Decoder[Any], record: msgspec.Raw | str, place: str) -> Any:
    try:
        return decoder.decode(record)
    except JSON_ERRORS as error:
        raise json_error(error, place, "Fix or remove this record.") from error


def object_or_empty(text: msgspec.Raw | str) -> dict[str, msgspec.Raw]:
    """For telling formats apart by their keys."""
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except JSON_ERRORS:
        return {}


def json_error(error: Exception, place: str, remedy: str) -> InputError:
    if isinstance(error, UnicodeError):
        return InputError(place, "is not UTF-8 text", SAVE_AS_UTF8)
    if isinstance(error, msgspec.ValidationError):
        return InputError(place, f"is not laid out as expected ({error})", remedy)
    cause = str(error).partition("\n")[0]
    hint = " Python writes NaN for an empty value, where JSON needs null." * ("invalid char" in cause)
    return InputError(place, f"is not valid JSON ({cause:.200})", remedy + hint)


def converted(record: Any, layout: type[Layout], place: str, *, strict: bool = True) -> Layout:
    """Unless `strict`, a number may be written as text, and a whole one as `7.0`."""
    try:
        return msgspec.convert(record, layout, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise json_error(error, place, "Fix or remove this record.") from error
