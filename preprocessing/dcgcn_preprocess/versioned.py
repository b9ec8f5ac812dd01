"""Reading JSON that carries its format version."""

from typing import TypeVar

import msgspec

from dcgcn_preprocess.errors import InputError

Document = TypeVar("Document")


class _Header(msgspec.Struct):
    format: int


def decode_versioned(content: bytes | str, kind: type[Document], newest: int, place: object) -> Document:
    """The version is read first, since a newer layout need not parse as today's."""
    try:
        found = msgspec.json.decode(content, type=_Header).format
        if found > newest:
            raise InputError(
                place,
                f"has format {found}, and this version reads up to format {newest}",
                "Upgrade dcgcn-pyg.",
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            place, f"is damaged ({error})", "Restore it from a copy, or build it again."
        ) from error
