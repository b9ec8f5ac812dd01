"""The one process that may change a cache."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import is_unused, sole_writer
from dcgcn_preprocess.cache.draft import Draft
from dcgcn_preprocess.cache.manifest import FORMAT, MANIFEST, STORES, Manifest, read_manifest, write_manifest
from dcgcn_preprocess.cache.store import DATA_FILE, is_pinned

DRAFTS = "drafts"
_SCRATCH = "scratch"


def check_name(name: str, flag: str) -> None:
    """`+` joins splits and `none` means no split, so neither can be in a name."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name) or name == "none":
        raise InputError(
            flag, f"{name!r} cannot be a name", "Use letters, digits, '.', '_' and '-'; not 'none'."
        )


class CacheWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stores = folder / STORES

    def draft(self, resume_as: str | None = None) -> Draft:
        """A new store, or the one that an interrupted command left under the same name."""
        return Draft(self.folder / DRAFTS / (resume_as or _SCRATCH), resumable=resume_as is not None)

    def has_draft(self, name: str) -> bool:
        return (self.folder / DRAFTS / name).exists()

    def publish(self, manifest: Manifest) -> None:
        write_manifest(self.folder, manifest)

    def sweep(self) -> None:
        """Remove the stores that the manifest no longer names and that nobody reads."""
        current = {entry.name for entry in read_manifest(self.folder).stores()}
        shutil.rmtree(self.folder / DRAFTS / _SCRATCH, ignore_errors=True)
        for store in self.stores.glob("*"):
            if store.name not in current and not is_pinned(store / DATA_FILE):
                _remove_unless_open(store)


def _remove_unless_open(store: Path) -> None:
    """Windows refuses to delete an open file. The lists beside it must then stay too, so it goes first."""
    with suppress(OSError):
        (store / DATA_FILE).unlink(missing_ok=True)
        shutil.rmtree(store)


@contextmanager
def writing(folder: Path) -> Iterator[CacheWriter]:
    """Lock a cache for writing, creating it if need be."""
    if not (folder / MANIFEST).exists() and (folder.is_file() or not is_unused(folder)):
        raise InputError(folder, "is neither a cache nor an empty folder", "Give --cache a new folder.")
    if (folder / MANIFEST).exists():
        read_manifest(folder)  # Somebody else's must be refused before anything is written beside it.
    with sole_writer(folder):
        writer = CacheWriter(folder)
        if not (folder / MANIFEST).exists():
            writer.publish(Manifest(FORMAT, {}, {}))
        writer.sweep()
        try:
            yield writer
        finally:
            writer.sweep()
