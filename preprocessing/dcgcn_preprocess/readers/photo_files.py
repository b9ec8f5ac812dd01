"""Photos one after another, from their own files, tar archives and tables."""

import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_PHOTO_BYTES
from dcgcn_preprocess.readers.faults import DOWNLOAD_AGAIN
from dcgcn_preprocess.readers.files import is_hidden, open_binary, read_head, read_whole
from dcgcn_preprocess.readers.photo_signatures import PHOTO_SIGNATURE, SIGNATURE_BYTES, has_no_extension
from dcgcn_preprocess.readers.questions import file_records
from dcgcn_preprocess.readers.questions.cells import images_in
from dcgcn_preprocess.readers.questions.columns import usual_field
from dcgcn_preprocess.readers.questions.source import Source
from dcgcn_preprocess.readers.sources import is_photo, is_table, is_tar
from dcgcn_preprocess.records.image_ids import is_photo_name

if TYPE_CHECKING:
    from PIL import Image


class PhotoFile(NamedTuple):
    name: str  # a whole path
    place: str
    read: Callable[[], bytes | bytearray]

    def photo(self) -> "Image.Image":
        from dcgcn_preprocess.readers.photos import decode_photo

        return decode_photo(self.read(), self.place)


def _raise(error: InputError) -> None:
    raise error


@dataclass
class LeftOut:
    """What `photo_files` passed over."""

    members: list[Path] = field(default_factory=list)  # of tar archives
    rows: list[str] = field(default_factory=list)  # the places of those that have no image


def photo_files(
    paths: Iterable[Path], on_bad_row: Callable[[InputError], None] = _raise, left_out: LeftOut | None = None
) -> Iterator[PhotoFile]:
    left_out = left_out or LeftOut()
    for path in paths:
        if is_tar(path):
            yield from _in_tar(path, left_out.members)
        elif not is_photo(path) and is_table(path):
            for place, row in file_records(Source(path))[1]:
                try:
                    photos = photo_in_row(row, place, path.parent)
                except InputError as error:
                    on_bad_row(error)
                    continue
                if not photos:
                    left_out.rows.append(place)
                yield from photos
        else:
            yield _on_disk(path)


def _on_disk(path: Path) -> PhotoFile:
    return PhotoFile(str(path.absolute()), str(path), partial(read_whole, path, MAX_PHOTO_BYTES))


def photo_in_row(row: Any, place: str, folder: Path) -> list[PhotoFile]:
    """Its embedded image, or else the file that it names, from `folder` or from here. It may have none."""
    if isinstance(row, InputError):
        raise row
    images = images_in(row, place)
    embedded = {key: (name, content) for key, (name, content) in images.items() if content is not None}
    if len({content for _, content in embedded.values()}) > 1:
        problem = f"has images in the columns {' and '.join(embedded)}"
        raise InputError(place, problem, "Give a table with one image a row, or the photos' folder.")
    if embedded:
        name, content = next(iter(embedded.values()))
        return [PhotoFile(name, place, partial(bytes, content))]
    cells = (
        each
        for key, value in row.items()
        if usual_field(key) == "image_id"
        for each in (value if isinstance(value, list) else [value])
    )
    names = [name for name, _ in images.values()] or list(filter(is_photo_name, cells))
    return [
        _on_disk(Path(name) if Path(name).is_file() and not (folder / name).is_file() else folder / name)
        for name in names[:1]
    ]


class _Guarded:
    """tarfile reads a header of any stated size, and takes a damaged one for the archive's end."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream, self._path, self.seek, self.tell = stream, path, stream.seek, stream.tell
        self.is_at_end = False

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_PHOTO_BYTES:
            raise InputError(self._path, f"has an entry of {size:,} bytes", DOWNLOAD_AGAIN)
        block = self._stream.read(size)
        self.is_at_end = size == tarfile.BLOCKSIZE and block == bytes(size)
        return block


def _photo_in_member(archive: tarfile.TarFile, member: tarfile.TarInfo, file: Path) -> bytes | None:
    could_be_photo = member.isfile() and (is_photo(file) or has_no_extension(file))
    if not (stream := archive.extractfile(member) if could_be_photo else None):
        return None
    start = b"" if is_photo(file) else stream.read(SIGNATURE_BYTES)
    if not (is_photo(file) or PHOTO_SIGNATURE.match(start)):
        return None
    if member.size > MAX_PHOTO_BYTES:
        problem = f"is over the limit of {MAX_PHOTO_BYTES // 2**20} MiB"
        raise InputError(file, problem, "Scale it down, or remove it.")
    return start + stream.read()


def _in_tar(path: Path, left_out: list[Path]) -> Iterator[PhotoFile]:
    read_head(path, 1024)
    with open_binary(path) as stream:
        guarded: Any = _Guarded(stream, path)
        try:
            with tarfile.open(fileobj=guarded, mode="r:") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    parts = [part for part in member.name.split("/") if part not in ("", ".")]
                    file = path.joinpath(*parts)
                    if member.isdir() or any(map(is_hidden, parts)):
                        continue
                    if (content := _photo_in_member(archive, member, file)) is None:
                        left_out.append(file)
                    else:
                        yield PhotoFile(str(file.absolute()), str(file), partial(bytes, content))
            if not guarded.is_at_end:
                raise tarfile.ReadError("no end of archive")
        except tarfile.TarError as error:
            raise InputError(path, f"is not a whole tar archive ({error})", DOWNLOAD_AGAIN) from error
