"""Dividing a split, so that no image and no group is in two of the parts."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import encode_question, question_key
from dcgcn_preprocess.cache.manifest import WHOLE
from dcgcn_preprocess.cache.pictures import pictures
from dcgcn_preprocess.cache.reader import Cache, Split
from dcgcn_preprocess.cache.verify import is_intact
from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.readers.questions.columns import folded
from dcgcn_preprocess.readers.questions.source import named_values
from dcgcn_preprocess.records.field_values import comparable

_SEED = 1  # Not a run's holdout's, so that the two are independent.


def checked_shares(into: Mapping[str, float] | str) -> dict[str, float]:
    """A text is like `train=0.8,val=0.2`."""
    place, remedy = f"--into {into}", "Give shares that add up to 1, as in train=0.8,val=0.1,test=0.1."
    try:
        pairs = [part.split("=") for part in into.split(",")] if isinstance(into, str) else list(into.items())
        shares = {name.strip(): float(share) for name, share in pairs}
    except (ValueError, TypeError, AttributeError):
        raise InputError(place, "is not a list of names and shares", remedy) from None
    if len(shares) < max(2, len(pairs)):
        raise InputError(place, "needs two or more names, each once", remedy)
    total = sum(shares.values())
    if not (min(shares.values()) > 0 and math.isclose(total, 1, abs_tol=0.011)):
        problem = f"its shares add up to {total:g}" if min(shares.values()) > 0 else "a share is not above 0"
        raise InputError(place, problem, remedy)
    for name in shares:
        check_name(name, "--into")
    return shares


def divide_split(
    writer: CacheWriter, name: str, shares: dict[str, float], group: str | None, job: Job
) -> dict[str, int]:
    """If a part takes the split's own name, the whole stays as `NAME-all`, and is what a repeat divides."""
    cache = Cache(writer.folder)
    manifest, whole, kept_as = deepcopy(cache.manifest), cache.split(name), name
    if name in shares:
        kept_as = WHOLE.format(name)
        if whole.entry.cut_from == kept_as:
            whole = cache.split(kept_as)
        elif kept_as in shares or (kept_as in manifest.splits and not job.replace):
            problem = f"has a split {kept_as!r} already, where {name!r} would be kept"
            raise InputError(cache.folder, problem, "Pass --replace, or choose other names.")
        else:
            manifest.rename_split(name, kept_as)
        job.note(f"the whole split stays in the cache as {kept_as!r}")
    if group is None and (group := remembered_group(cache, [whole.name])):
        job.note(f"dividing by {group}, as before. --group image_id divides by image")
    if group:
        manifest.divided_by[kept_as] = group
    dealt = _dealt(_units(cache, whole, group), shares, whole.name)
    for part, images in dealt.items():
        fingerprint = xxh3_64_hexdigest(msgspec.json.encode([whole.entry.fingerprint, sorted(images)]))
        entry = msgspec.structs.replace(
            whole.entry, fingerprint=fingerprint, skipped=0, cut_from=kept_as, cut_with=sorted(shares)
        )
        entry.group = group
        old = manifest.splits.get(part)
        is_same = old is not None and old.contents == entry.contents
        if old and is_same and is_intact(cache.stores[old.store]):
            old.group = group
            continue
        if old and not is_same:
            if not job.replace:
                remedy = "Pass --replace to remove it and the splits cut with it, or choose another name."
                raise InputError(cache.folder, f"has another split {part!r} already", remedy)
            if stale := manifest.remove_stale(part, siblings=set(old.cut_with) - {*shares, kept_as}):
                job.warn(f"removed {', '.join(stale)}, which went with the old {part!r}")
        entry.questions = entry.answered = 0
        with writer.draft() as draft:
            for record in (record for record in whole if record.image_id in images):
                record.metric = None
                draft.put(question_key(entry.questions), encode_question(record))
                entry.questions += 1
                entry.answered += bool(record.answers)
            entry.store = draft.finish(writer.stores)
        manifest.splits[part] = entry
    if manifest != cache.manifest:
        writer.publish(manifest)
    parts = {part: manifest.splits[part] for part in shares}
    for part, entry in parts.items():
        counts = f"{entry.questions:,} questions, {entry.answered:,} with answers"
        job.note(f"split {part!r}: {counts}; images: {len(dealt[part]):,}")
    return {part: entry.questions for part, entry in parts.items()}


def _units(cache: Cache, whole: Split, group: str | None) -> list[list[str]]:
    """The images that must stay together: copies, and those with one value of `group`."""
    ties: dict[str, set[Hashable]] = defaultdict(set)
    for record in whole:
        own = ties[record.image_id]
        if group:
            own.add(group_of(record, group))
    for name in cache.manifest.features:
        images = cache.features(name)
        present = [image_id for image_id in ties if image_id in images.store_of]
        for image_id, picture in zip(present, pictures(images, present), strict=True):
            ties[image_id].add((name, picture))
    return tied_images(ties)


def remembered_group(cache: Cache, names: Sequence[str]) -> str | None:
    """The field that one of these splits, or a relative of it, was divided by, if its questions have it."""
    for split in map(cache.split, names):
        for field in cache.manifest.groups_of(split.name):
            if any(field_value(record, field) for record in split):
                return field
    return None


def field_value(question: Any, field: str) -> str | None:
    """As the question has it. Letter case and spacing do not matter in the field's name."""
    return {folded(key): each for key, each in named_values(question).items()}.get(folded(field))


def group_of(question: Any, group: str) -> str:
    """The question's value of that field, in the form that is compared."""
    if not (value := comparable(field_value(question, group))):
        remedy = f"Give each question one, or choose from {', '.join(named_values(question)):.300}."
        raise InputError(f"--group {group}", f"question {question.question_id} has no such field", remedy)
    return value


def tied_images(ties: Mapping[str, set[Hashable]]) -> list[list[str]]:
    """Sets of the images that share a tie, directly or through others, in an order that looks random.

    An image may be listed more than once in its set. The folds of earlier runs depend on those repeats.
    """
    ties, tied = dict(ties), defaultdict[Hashable, list[str]](list)
    for image_id, own in ties.items():
        for tie in own:
            tied[tie].append(image_id)
    units = []
    for first in sorted(ties, key=lambda image_id: xxh3_64_intdigest(image_id.encode(), _SEED)):
        if first in ties:
            units.append(unit := [first])
            for image_id in unit:  # It grows as the ties are followed.
                unit += [other for tie in ties.pop(image_id, ()) for other in tied.pop(tie, ())]
    return units


def _dealt(units: list[list[str]], shares: dict[str, float], name: str) -> dict[str, set[str]]:
    """In the order of the parts' names. Each part gets at least one unit."""
    if len(units) < len(shares):
        problem = f"has {len(units)} distinct images or groups for {len(shares)} parts"
        raise InputError(f"split {name!r}", problem, "Ask for fewer.")
    parts, start, names = {}, 0, sorted(shares)
    for done, (part, share) in enumerate(
        zip(names, accumulate(map(shares.__getitem__, names)), strict=True), 1
    ):
        end = round(share / sum(shares.values()) * len(units))
        end = min(max(end, start + 1), len(units) - len(names) + done)
        parts[part], start = {image_id for unit in units[start:end] for image_id in unit}, end
    return parts
