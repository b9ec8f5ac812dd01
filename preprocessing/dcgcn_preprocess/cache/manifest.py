"""The manifest. Replacing it is the only step that changes what a cache holds."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import msgspec
from msgspec import Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import decode_versioned, write_atomically
from dcgcn_preprocess.records.recipe import FeatureRecipe

FORMAT = 3
MANIFEST = "manifest.json"
STORES = "stores"
WHOLE = "{}-all"  # where a split stays if one of its parts takes its name


class StoreEntry(Struct, frozen=True):
    name: str
    bytes: int
    checksum: str


class FeatureSetEntry(Struct):
    recipe: FeatureRecipe
    images: int = 0
    regions: int = 0
    edges: int = 0
    pairs: int = 0  # the edges that complete graphs would have
    sources: list[str] = []
    stores: list[StoreEntry] = []  # where two hold an id, the later one counts
    # From format 2.
    scenes: int = 0  # images whose regions have names or relations
    relations: int = 0
    edge_attr_width: int = 0


class SplitEntry(Struct, omit_defaults=True):
    questions: int
    answered: int
    file_format: str
    parser: dict[str, str]
    sources: list[str]
    fingerprint: str
    store: StoreEntry
    # From format 2.
    extra_fingerprint: str | None = None  # of the questions' extra fields, if they have any
    metric: str | None = None  # where it is not the file format's own
    skipped: int = 0  # bad rows
    cut_from: str | None = None  # the split that it is a part of
    # From format 3.
    cut_with: list[str] = []  # all parts of that division
    group: str | None = None  # the field that the division went by

    @property
    def contents(self) -> tuple[str | None, ...]:
        return self.fingerprint, self.extra_fingerprint, self.metric


class Manifest(Struct):
    format: int
    features: dict[str, FeatureSetEntry]
    splits: dict[str, SplitEntry]
    memos: dict[str, list[StoreEntry]] = {}  # from format 3
    # By a split's name, the field that it was last divided by. It outlives the split's replacement.
    divided_by: dict[str, str] = {}

    def stores(self) -> list[StoreEntry]:
        of_images = [store for entry in self.features.values() for store in entry.stores]
        of_memos = [store for stores in self.memos.values() for store in stores]
        return of_images + of_memos + [entry.store for entry in self.splits.values()]

    def parts_of(self, name: str) -> list[str]:
        """What was cut from the split, and from those parts in turn."""
        found = [name]
        for whole in found:
            found += [
                part for part, entry in self.splits.items() if entry.cut_from == whole and part not in found
            ]
        return found[1:]

    def groups_of(self, name: str) -> list[str]:
        """The fields that the split or a relative of it was divided by, the nearest first."""
        lineage = [name]
        for part in lineage:  # It grows up to the split that was never cut.
            whole = self.splits[part].cut_from
            if whole and whole in self.splits and whole not in lineage:
                lineage.append(whole)
        fields = []
        for each in (*lineage, *self.parts_of(lineage[-1])):
            fields += [self.divided_by.get(each), self.splits[each].group]
        return list(dict.fromkeys(filter(None, fields)))

    def rename_split(self, name: str, new_name: str) -> None:
        self.remove_stale(new_name)
        self.splits[new_name] = self.splits.pop(name)
        for entry in self.splits.values():
            if entry.cut_from == name:
                entry.cut_from = new_name

    def remove_stale(self, replaced: str, siblings: Collection[str] = ()) -> list[str]:
        """Remove the parts of a split that is being replaced, and its `siblings` with theirs.

        They would overlap what takes its place. Returns their names.
        """
        cut = [name for name in siblings if name in self.splits and replaced in self.splits[name].cut_with]
        stale = {*cut, *(part for name in (replaced, *cut) for part in self.parts_of(name))}
        self.splits = {name: entry for name, entry in self.splits.items() if name not in stale}
        return sorted(stale)


def source_name(path: Path) -> str:
    """A file's or folder's name as JSON can hold it, whatever bytes the file system has."""
    return os.fsencode(path.absolute().name).decode(errors="replace")


# Inside `staging`: the latest manifest of that folder, which is not on the disk yet.
_staged: ContextVar[dict[Path, bytes] | None] = ContextVar("staged", default=None)


@contextmanager
def staging(folder: Path) -> Iterator[None]:
    """Only this thread sees the manifests that the block writes. If it ends well, the last is published."""
    path = folder / MANIFEST
    published = path.read_bytes()
    token = _staged.set(staged := {folder: published})
    try:
        yield
    finally:
        _staged.reset(token)
    if staged[folder] != published:
        write_atomically(path, staged[folder])


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if (staged := _staged.get()) and folder in staged:
        return decode_versioned(staged[folder], Manifest, FORMAT, path)
    if not path.is_file():
        raise InputError(
            folder,
            f"is not a cache (it has no {MANIFEST})",
            "Check --cache, or build one with `dcgcn-preprocess`.",
        )
    return decode_versioned(path.read_bytes(), Manifest, FORMAT, path)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    manifest.format = FORMAT
    content = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    if (staged := _staged.get()) and folder in staged:
        staged[folder] = content
    else:
        write_atomically(folder / MANIFEST, content)
