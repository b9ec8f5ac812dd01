"""Choosing the images that a run keeps out of training: to be tested on, to validate on and to calibrate on.

Related images must stay on one side. An image's *ties* are the fingerprint of its picture and, with a group,
its questions' groups, such as a patient. A *unit* is a list of images that shared ties connect.

Every choice depends on the images' ids and not on a seed, so that all runs hold out the same images.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.ingest.dividing import field_value, group_of, tied_images
from dcgcn_preprocess.records.field_values import comparable
from dcgcn_pyg.runs.config import DataSettings
from dcgcn_pyg.runs.division import Division

# Takes image ids, and returns a fingerprint of each image that has one.
Fingerprints = Callable[[Sequence[str]], Mapping[str, int]]
# Takes a question and a field, and returns its group there, or "" for none.
Grouping = Callable[[QuestionRecord, str], str]

# An accuracy on 500 questions has a standard error of about 2 points, if they are spread over many images.
ENOUGH_CALIBRATION_QUESTIONS = 500
ENOUGH_CALIBRATION_UNITS = 30
FEWEST_CALIBRATION_QUESTIONS = 10
_EARLIER_GROUP_CHARACTERS = 256


class Ties(NamedTuple):
    """Of the images that some questions are about. Each mapping is keyed by image id."""

    groups: dict[str, set[str]]
    fingerprints: Mapping[str, int]
    question_counts: Counter[str]

    @classmethod
    def read(
        cls,
        records: Iterable[QuestionRecord],
        field: str | None,
        grouping: Grouping,
        fingerprints: Fingerprints,
    ) -> "Ties":
        groups: dict[str, set[str]] = {}
        question_counts: Counter[str] = Counter()
        for record in records:
            own_groups = groups.setdefault(record.image_id, set())
            if field and (group := grouping(record, field)):
                own_groups.add(group)
            question_counts[record.image_id] += 1
        return cls(groups, fingerprints(list(groups)), question_counts)

    def of(self, image_id: str) -> set[Hashable]:
        fingerprint = [self.fingerprints[image_id]] if image_id in self.fingerprints else []
        return {*self.groups[image_id], *fingerprint}

    def units(self, without: Set[str] = frozenset()) -> list[list[str]]:
        return tied_images({each: self.of(each) for each in self.groups if each not in without})

    def ungrouped(self) -> "Ties":
        return self._replace(groups={image_id: set() for image_id in self.groups})

    def tied_to(self, other: "Ties", image_ids: Iterable[str]) -> set[str]:
        """The images here that are, copy, or share a group with one of those images of `other`."""
        others = set(image_ids)
        their_ties = {tie for image_id in others for tie in other.of(image_id)}
        return {each for each in self.groups if each in others or self.of(each) & their_ties}

    def grouped_with(self, other: "Ties") -> set[str]:
        """The images here that share a group with any image of `other`."""
        their_groups = set(chain(*other.groups.values()))
        return {image_id for image_id, groups in self.groups.items() if groups & their_groups}


def group_if_any(record: QuestionRecord, field: str) -> str:
    return comparable(field_value(record, field))


def earlier_group(record: QuestionRecord, field: str) -> str:
    """The group as the releases saw it whose runs store no division. Their folds must not move."""
    group_of(record, field)  # only for its error
    value = (field_value(record, field) or "")[:_EARLIER_GROUP_CHARACTERS]
    return unicodedata.normalize("NFC", value).strip().casefold().removesuffix(".0")


def folds_and_holdout(ties: Ties, settings: DataSettings, folds: Sequence[Set[str]] = ()) -> Division:
    """`folds` are those of a study that is under way."""
    if settings.folds and not folds:
        folds = _divide_into_folds(ties.units(), ties.question_counts, settings.folds)
    if not settings.holdout:
        return Division(folds)
    outside_fold = ties.units(without=folds[settings.fold] if folds else frozenset())
    return Division(folds, _choose_holdout(outside_fold, settings.holdout))


def calibration_images(ties: Ties, question_counts: Mapping[str, int], most_questions: float) -> set[str]:
    """Some of the images in `question_counts`, or none if too few questions can be spared.

    They are whole groups, unless every group is too large to spare.
    """
    for each in (ties, ties.ungrouped()):
        units = [unit for unit in each.units() if any(image_id in question_counts for image_id in unit)]
        if chosen := _spared_units(units, question_counts, most_questions):
            return chosen & question_counts.keys()
    return set()


def _spared_units(units: list[list[str]], question_counts: Mapping[str, int], most: float) -> set[str]:
    chosen = []
    questions = 0
    for unit in _shuffled(units):
        size = sum(question_counts.get(image_id, 0) for image_id in set(unit))
        if questions + size <= most:
            chosen.append(unit)
            questions += size
        if questions >= ENOUGH_CALIBRATION_QUESTIONS and len(chosen) >= ENOUGH_CALIBRATION_UNITS:
            break
    return set(chain(*chosen)) if questions >= min(most / 2, ENOUGH_CALIBRATION_QUESTIONS) else set()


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
    """The images of that share of the units."""
    count = max(1, round(share * len(units)))
    if count >= len(units):
        raise InputError(f"--holdout {share}", "leaves no image to train on", "Hold out less.")
    return set(chain(*_shuffled(units)[:count]))


def _shuffled(units: Iterable[list[str]]) -> list[list[str]]:
    """Hashes of the ids stand in for a shuffle."""
    return sorted(units, key=lambda unit: min(xxh3_64_intdigest(image_id.encode()) for image_id in unit))
