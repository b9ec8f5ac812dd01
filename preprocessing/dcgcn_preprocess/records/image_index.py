"""Which image a name means, where several files have one stem.

An image's id is its stem, after as many of its folders as it takes to tell it from the others. An image that
is embedded in a table lies in a folder named after its content. An image may also have an alias: the id
that a file of annotations gives it. Questions may use that, but no image is ever named after it.
"""

import filecmp
import os
import re
import shlex
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter, eq
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.records.image_ids import is_alias, is_photo_name, name_parts

_EMBEDDED = re.compile("#[0-9a-f]{16}")
Parts = tuple[str, ...]  # as from `name_parts`


class _Entry(NamedTuple):
    image_id: str
    depth: int  # how many of the parts the id has
    parts: Parts
    path: str


class Joined(NamedTuple):
    ids: dict[str, str]  # by name; one that fits no image has an id that none has
    ambiguous: dict[str, tuple[str, str]]  # two of the files that the name fits

    def ambiguity(self, name: str, place: object) -> InputError:
        first, second = self.ambiguous[name]
        remedy = (
            "Give more of its path, or name its folder, "
            f"as with --images-in {shlex.quote(str(Path(first).parent))}."
        )
        remedy = "Rename or remove one of them." if Path(first).parent == Path(second).parent else remedy
        if alias := next(filter(is_alias, (first, second)), None):
            folder = shlex.quote(str(Path(alias).parent))
            remedy = f"Give its file name with the extension. If it is an id, add --images-in {folder}."
        return InputError(place, f"image {name} could be {first} or {second}", remedy)


def embedded_name(fingerprint: int, name: object) -> str:
    content = f"{fingerprint:016x}"
    return f"#{content}/{content if name in (None, '') else name}"


def is_embedded(name: object) -> bool:
    return bool(_EMBEDDED.match(str(name)))


def could_be_one(first: object, second: object) -> bool:
    """Whether two names have one stem, and the same folders as far as both give them."""
    return _agree(name_parts(first), name_parts(second))


def fits_alias(name: object, alias: str) -> bool:
    """`7` may be the id 7, but `7.jpg` is a file."""
    return not is_photo_name(name) and could_be_one(name, alias)


def first_copies(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first of an embedded image with the same content, or else itself."""
    firsts: dict[str, str] = {}
    return {
        name: firsts.setdefault(name.partition("/")[0], name) if is_embedded(name) else name for name in names
    }


def ids_apart(names: Mapping[str, Hashable], taken: Iterable[str] = ()) -> dict[str, str]:
    """An id for each name, which no `taken` name fits. Names with one stem and one value share an id."""
    groups, others = defaultdict[str, dict[str, Parts]](dict), defaultdict[str, set[Parts]](set)
    for name in names:
        parts = name_parts(name)
        groups[parts[0]][name] = parts
    for parts in map(name_parts, taken):
        others[parts[0]].add(parts)
    ids: dict[str, str] = {}
    for stem, group in groups.items():
        depths = dict.fromkeys(group, 1)
        if others[stem] or len({names[name] for name in group}) > 1:
            paths = others[stem].union(group.values())
            endings = Counter(parts[:depth] for parts in paths for depth in range(1, len(parts) + 1))
            for name, parts in group.items():
                while depths[name] < len(parts) and endings[parts[: depths[name]]] > 1:
                    depths[name] += 1
        ids |= {name: "/".join(reversed(parts[: depths[name]])) for name, parts in group.items()}
    return ids


class ImageIndex:
    """Made from pairs of an id and a file that it came from. Where no file is known, the id stands in."""

    def __init__(self, images: Iterable[tuple[str, str]] = ()) -> None:
        self._by_stem = defaultdict[str, list[_Entry]](list)
        self._by_ending: dict[Parts, list[_Entry]] = {}
        self.ids: set[str] = set()
        self._by_content: dict[str, str] = {}  # of embedded images
        self._aliases = defaultdict[str, list[_Entry]](list)  # by stem
        for image_id, path in dict.fromkeys(images):
            if is_alias(path):
                parts = name_parts(path)
                self._aliases[parts[0]].append(_Entry(image_id, 1, parts, path))
            else:
                self._add(image_id, path)

    def _add(self, image_id: str, path: str) -> None:
        parts, own = name_parts(path), name_parts(image_id)
        entry = _Entry(image_id, len(own) if parts[: len(own)] == own else 1, parts, path)
        self._by_stem[parts[0]].append(entry)
        self.ids.add(image_id)
        if is_embedded(path):
            self._by_content.setdefault(parts[-1], image_id)
        if parts[:1] in self._by_ending:
            self._list_endings(entry)

    def _list_endings(self, entry: _Entry) -> None:
        for depth in range(1, len(entry.parts) + 1):
            insort(self._by_ending.setdefault(entry.parts[:depth], []), entry, key=attrgetter("depth"))

    def find(self, name: object) -> str | None:
        """The one image that the name fits, folders and all."""
        best = list(self._best(parts := name_parts(name)).values())
        return best[0].image_id if len(best) == 1 and _agree(parts, best[0].parts) else None

    def find_anywhere(self, name: str) -> str | None:
        """As `find`, with as few of the outer folders left out as it takes."""
        parts = name_parts(name)
        endings = ("/".join(reversed(parts[:depth])) for depth in range(len(parts), 0, -1))
        return next(filter(None, map(self.find, endings)), None) or next(iter(self._aliased(name)), None)

    def _aliased(self, name: str) -> dict[str, _Entry]:
        """The images whose alias the name fits, by id."""
        entries = self._aliases.get(name_parts(name)[0], []) if self._aliases else []
        return {entry.image_id: entry for entry in entries if fits_alias(name, entry.path)}

    def claim(self, name: str) -> str:
        """The id of the image that the name fits, or else a new one with as few folders as tell it apart."""
        parts = name_parts(name)
        image_id = self._by_content.get(parts[-1]) or self.find(name)
        if image_id is None:
            shared = max((depth for depth, _ in self._sharing(parts, of_any_id=True)), default=0)
            image_id = "/".join(reversed(parts[: shared + 1]))
        elif self.find(name):
            return image_id
        self._add(image_id, name)
        return image_id

    def fitting(self, name: object) -> dict[str, str]:
        """The images that the name fits best, as a file by id. At most two are listed."""
        return {id: entry.path for id, entry in self._best(name_parts(name)).items()}

    def join(self, names: Collection[str], folders: Sequence[Path] = ()) -> Joined:
        """The names of one file of questions. Relative ones may start in any of `folders`.

        Another folder is another image, unless the disk shows a copy there.
        """
        joined, in_folders = Joined({}, {}), dict[str, _Entry]()
        for name in names:
            parts = name_parts(name)
            named = {} if is_alias(name) else self._best(parts)
            best = list((named | self._aliased(name)).values())
            if not best:
                continue
            first, *rivals = best
            if rivals:
                joined.ambiguous[name] = first.path, rivals[0].path
            elif _agree(parts, first.parts):
                joined.ids[name] = first.image_id
                in_folders.update({name: first} if parts[1:] and not is_embedded(name) else {})
            elif _has_copy(name, first.path, folders):
                joined.ids[name] = first.image_id
        spellings = _spellings(in_folders)  # An id without a file fits any folder, but cannot be in two.
        for name in (name for name, entry in in_folders.items() if spellings[entry.image_id][1:]):
            if not in_folders[name].parts[1:]:
                del joined.ids[name]

        rest = [name for name in names if name not in joined.ids and name not in joined.ambiguous]
        originals = first_copies(rest)
        rest = list(dict.fromkeys(originals.values()))
        taken = [entry.path for stem in {name_parts(name)[0] for name in rest} for entry in self._of(stem)]
        # A bare stem is no other file than the same stem in a folder.
        longest = {
            parts[:depth]: parts
            for parts in sorted(map(name_parts, rest), key=len)
            for depth in range(len(parts) + 1)
        }
        ids = ids_apart({name: longest[name_parts(name)] for name in rest}, taken)
        joined.ids.update({name: ids[original] for name, original in originals.items()})
        return joined

    def _of(self, stem: str) -> list[_Entry]:
        return self._by_stem.get(stem, [])

    def _best(self, parts: Parts) -> dict[str, _Entry]:
        """Of those that share the most folders with the name. The folders in an id must all fit."""
        best: dict[str, _Entry] = {}
        for depth, entries in self._sharing(parts):
            for entry in entries:
                if len(best) == 2 or depth < min(entry.depth, len(parts)):
                    break
                best.setdefault(entry.image_id, entry)
            if best:
                break
        return best

    def _sharing(self, parts: Parts, of_any_id: bool = False) -> Iterator[tuple[int, list[_Entry]]]:
        """Deepest first. Endings are listed only for a stem that has several files."""
        entries = self._of(parts[0])
        if len(entries) == 1:
            yield sum(takewhile(bool, map(eq, parts, entries[0].parts))), entries
        elif entries:
            if parts[:1] not in self._by_ending:
                for entry in sorted(entries, key=attrgetter("depth")):
                    self._list_endings(entry)
            for depth in range(len(parts), 0, -1):
                found = self._by_ending.get(parts[:depth], [])
                if found and (of_any_id or depth >= min(found[0].depth, len(parts))):
                    yield depth, found


def _agree(first: Parts, second: Parts) -> bool:
    """A folder that stands for content says nothing about a real one."""
    if is_embedded(first[-1]) != is_embedded(second[-1]):
        first, second = (parts[: len(parts) - is_embedded(parts[-1])] for parts in (first, second))
    return all(ours == theirs for ours, theirs in zip(first, second, strict=False))


def _spellings(doubtful: Mapping[str, _Entry]) -> dict[str, list[Parts]]:
    """For each image, one path that was joined to it, or two that cannot be one file."""
    found = defaultdict[str, list[Parts]](list)
    for name, entry in sorted(doubtful.items(), key=lambda item: -len(item[0])):
        known = found[entry.image_id]
        if not known or (len(known) == 1 and not _agree(name_parts(name), known[0])):
            known.append(name_parts(name))
    return found


def _has_copy(name: str, stored: str, folders: Sequence[Path]) -> bool:
    files = (folder / name.replace("\\", "/") for folder in folders)
    present = filter(os.path.isfile, files if os.path.isfile(stored) else ())  # noqa: PTH113
    return any(_is_copy(file, Path(stored)) for file in present)


def _is_copy(first: Path, second: Path) -> bool:
    """A file that is gone may have been moved there."""
    return not os.path.isfile(second) or filecmp.cmp(first, second, shallow=False)  # noqa: PTH113
