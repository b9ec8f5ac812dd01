"""Opens a file that is plain, gzipped or in a zip archive, where its path is `archive.zip/member`."""

import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import DOWNLOAD_AGAIN, as_damage

Advance = Callable[[int], None]
ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**22
# zipfile reports passwords and unknown compression methods as RuntimeError.
_DECOMPRESSION_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
READ_ERRORS = (OSError, ValueError, OverflowError, *_DECOMPRESSION_ERRORS)


def ignore_progress(_: int) -> None:
    pass


def plain_name(path: Path) -> str:
    """The name in lower case, without `.gz`."""
    return path.name.lower().removesuffix(".gz")


def is_folder(path: Path) -> bool:
    with _explained(path):
        return path.is_dir()


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(".zip") and not is_folder(path)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def archive_members(archive: Path) -> list[Path]:
    with _explained(archive):
        names = _open_archive(archive).namelist()
    return [
        archive / name
        for name in sorted(names)
        if all(part and not is_hidden(part) for part in name.split("/"))
    ]


def file_on_disk(path: Path) -> Path:
    """The archive that holds `path`, or else `path` itself."""
    if ".zip" not in str(path.parent).lower():
        return path
    return next((parent for parent in path.parents if is_archive(parent)), path)


def file_exists(path: Path) -> bool:
    with _explained(path):
        archive = file_on_disk(path)
        if archive == path:
            return path.is_file()
        return path.relative_to(archive).as_posix() in _open_archive(archive).NameToInfo


def size_on_disk(path: Path) -> int:
    """Use this in place of `stat`, which knows nothing of archives."""
    with _explained(path):
        archive = file_on_disk(path)
        return path.stat().st_size if archive == path else _member(archive, path).compress_size


def first_existing(*candidates: Path) -> Path | None:
    """The first of `candidates` that is there, gzipped or not."""
    spellings = (path.with_name(path.name + suffix) for path in candidates for suffix in ("", ".gz"))
    return next(filter(file_exists, spellings), None)


def only_file(path: Path, usual: str = "") -> Path:
    """`path` itself or, of a zip archive, the one file or else the one whose name has the pattern `usual`."""
    if not is_archive(path):
        return path
    members = archive_members(path)
    fitting = [member for member in members if re.search(usual, member.name)]
    if len(fitting) == 1:
        return fitting[0]
    if len(members) != 1:
        names = ", ".join(str(member.relative_to(path)) for member in members[:8]) or "none"
        raise InputError(path, f"holds {len(members)} files ({names})", f"Name one, as {path}/NAME.")
    return members[0]


@contextmanager
def open_binary(path: Path, advance: Advance = ignore_progress) -> Iterator[IO[bytes]]:
    """The decompressed bytes. `advance` is given the bytes on disk as they are consumed."""
    with _explained(path), ExitStack() as stack:
        archive = file_on_disk(path)
        stream: Any
        if archive == path:
            if path.exists() and not path.is_file():
                raise InputError(path, "is a folder or a pipe", "Name a file.")
            stream, stored_share = stack.enter_context(path.open("rb")), 1.0
        else:
            member = _member(archive, path)
            stream = stack.enter_context(_open_archive(archive).open(member))
            stored_share = member.compress_size / max(member.file_size, 1)
        is_gzip = stream.peek(2).startswith(_GZIP_MAGIC)
        if advance is not ignore_progress:
            stream = io.BufferedReader(_Metered(stream, advance, stored_share), _CHUNK_BYTES)
        if is_gzip:
            stream = stack.enter_context(gzip.open(stream))
        yield stream


def read_head(path: Path, size: int) -> bytes:
    """The first bytes, which tell the format. Refuses what failed downloads leave behind."""
    with open_binary(path) as stream:
        head = stream.read(size)
    refuse_failed_download(head, size, path)
    return head


def refuse_failed_download(head: bytes, asked_for: int, place: object) -> None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()[:64].lower()
    if not start and len(head) < asked_for:
        raise InputError(place, "is empty", f"{DOWNLOAD_AGAIN} If you are writing it, save it first.")
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml")):
        raise InputError(place, "is an HTML or XML page, as a failed download leaves", "Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(place, "is a Git LFS pointer, not the data", "Run `git lfs pull`.")


def read_whole(path: Path, limit: int, advance: Advance = ignore_progress) -> bytearray:
    content = bytearray()  # grows in place, where joining chunks would need the memory twice
    with open_binary(path, advance) as stream:
        size = size_on_disk(path)
        while size <= limit and (chunk := stream.read(_CHUNK_BYTES)):
            content += chunk
            size = len(content)
    if size > limit:
        raise InputError(path, f"is over the limit of {limit // 2**20:,} MiB", "Split it, or check the name.")
    return content


class _Metered(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, advance: Advance, stored_share: float) -> None:
        self.stream, self.advance, self.stored_share = stream, advance, stored_share

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(buffer)
        self.advance(round(count * self.stored_share))
        return count


def _member(archive: Path, path: Path) -> zipfile.ZipInfo:
    try:
        return _open_archive(archive).getinfo(path.relative_to(archive).as_posix())
    except KeyError as error:
        raise InputError(path, "is not in the archive", "Check the name.") from error


def _open_archive(path: Path) -> zipfile.ZipFile:
    status = path.stat()
    return _cached_archive(path.absolute(), (status.st_mtime_ns, status.st_size, os.getpid()))


@lru_cache(maxsize=8)
def _cached_archive(path: Path, version: object) -> zipfile.ZipFile:
    """Listing 80,000 members takes a second, so it is done once: anew after a change or a fork."""
    try:
        return zipfile.ZipFile(path)
    except (ValueError, *_DECOMPRESSION_ERRORS) as error:
        read_head(path, 1024)
        raise InputError(path, f"is not a whole zip archive ({error})", DOWNLOAD_AGAIN) from error


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    with as_damage(path, *READ_ERRORS):
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(path, "does not exist", "Check the path.") from error
        except PermissionError as error:
            raise InputError(path, "may not be read", "Check its permissions.") from error
        except MemoryError as error:
            raise InputError(path, "does not fit in memory", "Split it, or check the name.") from error
