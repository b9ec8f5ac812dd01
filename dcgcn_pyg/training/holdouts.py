"""Which images a run keeps out of training: its fold, to be tested on, and its holdout, to validate on."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.ingest.dividing import group_of, tied_images
from dcgcn_pyg.runs.config import DataSettings

Contents = Callable[[Sequence[str]], Mapping[str, int]]  # a fingerprint for each image that has one


class HeldOut(NamedTuple):
    fold: set[str]
    holdout: set[str]
    ties: set[Hashable]  # of the fold's images


def held_out(records: Iterable[QuestionRecord], settings: DataSettings, contents: Contents) -> HeldOut:
    """Chosen by ids and not by a seed, so that all runs hold out the same images.

    Copies of an image stay on one side, and so do the images of a group.
    """
    if not (settings.folds or settings.holdout or settings.group):
        return HeldOut(set(), set(), set())
    ties, questions = _ties(records, settings.group, contents)
    units, fold = tied_images(ties), set[str]()
    if settings.folds:
        fold = _folds(units, questions, settings.folds)[settings.fold]
    rest = [unit for unit in units if unit[0] not in fold]
    holdout = _share(rest, settings.holdout) if settings.holdout else set()
    return HeldOut(fold, holdout, {tie for image_id in fold for tie in ties[image_id]})


def tied_to_fold(
    records: Iterable[QuestionRecord], held: HeldOut, group: str | None, contents: Contents
) -> set[str]:
    """The validation images that copy one of the fold's images, or share a group with one."""
    try:
        ties = _ties(records, group, contents)[0]
    except InputError as error:
        remedy = "Give the validation split that field too, or train with --val none."
        raise InputError(error.place, f"validation {error.problem}", remedy) from error
    return {image_id for image_id, own in ties.items() if own & held.ties}


def _ties(
    records: Iterable[QuestionRecord], group: str | None, contents: Contents
) -> tuple[dict[str, set[Hashable]], Counter[str]]:
    """What ties each image to others, and its number of questions."""
    ties, questions = dict[str, set[Hashable]](), Counter[str]()
    for record in records:
        ties.setdefault(record.image_id, set()).update([group_of(record, group)] if group else ())
        questions[record.image_id] += 1
    for image_id, content in contents(list(ties)).items():
        ties[image_id].add(content)
    return ties, questions


def _folds(units: Collection[list[str]], questions: Mapping[str, int], count: int) -> list[set[str]]:
    """The largest unit goes first, and each to the fold that has the fewest questions."""
    if len(units) < count:
        problem = f"the training data has only {len(units)} distinct images or groups"
        raise InputError(f"--folds {count}", problem, "Ask for fewer folds, or give another --group.")
    folds, totals = [set[str]() for _ in range(count)], [0] * count
    sized = [(sum(map(questions.__getitem__, unit)), unit) for unit in units]
    for size, unit in sorted(sized, key=lambda pair: -pair[0]):
        smallest = totals.index(min(totals))
        folds[smallest].update(unit)
        totals[smallest] += size
    return folds


def _share(units: Collection[list[str]], share: float) -> set[str]:
    count = max(1, round(share * len(units)))
    if count >= len(units):
        raise InputError(f"--holdout {share}", "leaves no image to train on", "Hold out less.")
    in_order = sorted(units, key=lambda unit: min(xxh3_64_intdigest(image_id.encode()) for image_id in unit))
    return set(chain(*in_order[:count]))
