"""Lists the files of a folder, on the disk or in a zip archive."""

import os
from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import archive_members, file_on_disk, is_archive, is_folder, is_hidden


def walk(root: Path) -> Iterator[Path]:
    """Every visible file under `root`. Links to folders are followed, each folder once."""
    seen: set[Path] = set()
    for name, subfolders, files in os.walk(root, followlinks=True, onerror=_refuse_folder):
        folder = Path(name)
        if folder.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders[:] = sorted(subfolder for subfolder in subfolders if not is_hidden(subfolder))
        yield from (folder / file for file in sorted(files) if not is_hidden(file))


def _refuse_folder(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":
        raise InputError(
            error.filename, f"cannot be listed ({error.strerror})", "Check the path and its permissions."
        )


def files_under(folder: Path) -> Iterator[Path]:
    """At any depth. A folder that does not exist has none."""
    if is_archive(archive := file_on_disk(folder / "member")):
        return (member for member in archive_members(archive) if member.is_relative_to(folder))
    return walk(folder) if is_folder(folder) else iter(())


def files_in(folder: Path) -> list[Path]:
    """Without those of its subfolders."""
    if not is_folder(folder):
        return [file for file in files_under(folder) if file.parent == folder]
    _, _, names = next(os.walk(folder, onerror=_refuse_folder))
    return [folder / name for name in sorted(names) if not is_hidden(name)]
