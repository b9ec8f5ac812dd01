"""Which images a run keeps out of training: its fold, to be tested on, and its holdout, to validate on.

Related images must stay on one side. An image's *ties* are the fingerprint of its content and, with
`--group`, its questions' groups, such as a patient. A *unit* is a list of images that shared ties connect.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.ingest.dividing import group_of, tied_images
from dcgcn_pyg.runs.config import DataSettings

# Takes image ids, and returns a fingerprint of the content of each image that has one.
Contents = Callable[[Sequence[str]], Mapping[str, int]]


class HeldOut(NamedTuple):
    fold: set[str]  # image ids
    holdout: set[str]  # image ids
    fold_ties: set[Hashable]


def held_out(records: Iterable[QuestionRecord], settings: DataSettings, contents: Contents) -> HeldOut:
    """The choice depends on the images' ids and not on a seed, so that all runs hold out the same images."""
    if not (settings.folds or settings.holdout or settings.group):
        return HeldOut(set(), set(), set())
    ties, question_counts = _ties_and_question_counts(records, settings.group, contents)
    units = tied_images(ties)
    fold: set[str] = set()
    if settings.folds:
        fold = _divide_into_folds(units, question_counts, settings.folds)[settings.fold]
    holdout: set[str] = set()
    if settings.holdout:
        outside_fold = [unit for unit in units if unit[0] not in fold]
        holdout = _choose_holdout(outside_fold, settings.holdout)
    fold_ties = {tie for image_id in fold for tie in ties[image_id]}
    return HeldOut(fold, holdout, fold_ties)


def tied_to_fold(
    records: Iterable[QuestionRecord], held: HeldOut, group: str | None, contents: Contents
) -> set[str]:
    """The validation images that copy one of the fold's images, or share a group with one."""
    try:
        ties, _ = _ties_and_question_counts(records, group, contents)
    except InputError as error:
        remedy = "Give the validation split that field too, or train with --val none."
        raise InputError(error.place, f"validation {error.problem}", remedy) from error
    return {image_id for image_id, image_ties in ties.items() if image_ties & held.fold_ties}


def _ties_and_question_counts(
    records: Iterable[QuestionRecord], group: str | None, contents: Contents
) -> tuple[dict[str, set[Hashable]], Counter[str]]:
    """Both are keyed by image id."""
    ties: dict[str, set[Hashable]] = {}
    question_counts: Counter[str] = Counter()
    for record in records:
        image_ties = ties.setdefault(record.image_id, set())
        if group:
            image_ties.add(group_of(record, group))
        question_counts[record.image_id] += 1
    for image_id, fingerprint in contents(list(ties)).items():
        ties[image_id].add(fingerprint)
    return ties, question_counts


def _divide_into_folds(
    units: Collection[list[str]], question_counts: Mapping[str, int], count: int
) -> list[set[str]]:
    """Deal out the units from the largest down, each to the fold that has the fewest questions so far."""
    if len(units) < count:
        problem = f"the training data has only {len(units)} distinct images or groups"
        raise InputError(f"--folds {count}", problem, "Ask for fewer folds, or give another --group.")

    def questions_in(unit: list[str]) -> int:
        return sum(question_counts[image_id] for image_id in unit)

    folds: list[set[str]] = [set() for _ in range(count)]
    fold_sizes = [0] * count
    for unit in sorted(units, key=questions_in, reverse=True):
        smallest = fold_sizes.index(min(fold_sizes))
        folds[smallest].update(unit)
        fold_sizes[smallest] += questions_in(unit)
    return folds


def _choose_holdout(units: Collection[list[str]], share: float) -> set[str]:
    """The images of that share of the units. Hashes of the ids stand in for a shuffle."""
    count = max(1, round(share * len(units)))
    if count >= len(units):
        raise InputError(f"--holdout {share}", "leaves no image to train on", "Hold out less.")
    shuffled = sorted(units, key=lambda unit: min(xxh3_64_intdigest(image_id.encode()) for image_id in unit))
    return set(chain(*shuffled[:count]))
