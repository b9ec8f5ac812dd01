"""Stored files: writing that survives a kill, a full disk and a second writer, and versioned JSON."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, TypeVar

import msgspec
from filelock import FileLock, Timeout
from xxhash import xxh3_64

from dcgcn_preprocess.base.errors import InputError

LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write. Afterwards `path` holds either all of that or what it held before."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    is_stream = path.exists() and not (path.is_file() or path.is_dir())
    partial = (
        (Path(mkdtemp()) / path.name) if is_stream else target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    )
    try:
        partial.unlink(missing_ok=True)
        partial.touch()
        mode = partial.stat().st_mode  # What the umask gives. safetensors would allow only the owner.
        yield partial
        if is_stream:  # such as /dev/stdout
            path.write_bytes(partial.read_bytes())
            return
        with suppress(PermissionError):  # Some file systems have no modes.
            partial.chmod(mode)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            shutil.rmtree(partial.parent) if is_stream else partial.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def cannot_write(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(
        path,
        f"cannot be written ({reason})",
        "Check that the folder exists, is writable and has free disk space, then repeat the command.",
    )


def require_place_for(path: Path) -> None:
    """So that a mistyped path is refused before the work whose result goes there."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(path, "cannot be written", "Give a file name in a folder that exists.")


def require_apart(
    outputs: Iterable[str | PathLike[str] | None], inputs: Iterable[str | PathLike[str] | None]
) -> None:
    """No output may be an input or another output, under any name."""
    taken = {
        os.path.realpath(path): f"would replace {path}, which this command reads" for path in inputs if path
    }
    for path in filter(None, outputs):
        if problem := taken.get(os.path.realpath(path)):
            raise InputError(path, problem, "Give the output another name.")
        taken[os.path.realpath(path)] = "is named for two outputs"


def output_format(path: Path, allowed: Sequence[str]) -> str:
    """The suffix of a file that is about to be written."""
    kind = path.suffix.lower()[1:]
    if kind not in allowed:
        suffixes = " or ".join(f".{name}" for name in allowed)
        raise InputError(path, "cannot be written in this format", f"End its name in {suffixes}.")
    require_place_for(path)
    return kind


def is_unused(folder: Path) -> bool:
    """Whether the folder is absent, or holds only what a writer leaves before its first file."""
    return not folder.exists() or all(
        path.name == LOCK_NAME or path.name.endswith(PARTIAL_SUFFIX) for path in folder.iterdir()
    )


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Create the folder and lock it against other writers. The lock goes when the process does."""
    lock = FileLock(folder / LOCK_NAME)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(folder, "another command is writing here", "Wait for it to finish.") from None
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        lock.release()


def stream_checksum(stream: IO[bytes]) -> str:
    return hashlib.file_digest(stream, xxh3_64).hexdigest()  # type: ignore[call-overload]


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return stream_checksum(file)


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
