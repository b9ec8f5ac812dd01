"""A run's `Division`: choosing that of a new run, and recalling that of an earlier one.

A training split is a *main* split, or else an *extra* one: see `main_splits`.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.pictures import pictures
from dcgcn_preprocess.cache.reader import Cache, FeatureSet, Split
from dcgcn_preprocess.ingest.dividing import group_of, remembered_group
from dcgcn_preprocess.readers.questions import VISUAL_GENOME
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.runs.config import DataSettings
from dcgcn_pyg.runs.division import Division
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.holdouts import (
    FEWEST_CALIBRATION_QUESTIONS,
    Fingerprints,
    Grouping,
    Ties,
    calibration_images,
    earlier_group,
    folds_and_holdout,
    group_if_any,
)


class HeldOut(NamedTuple):
    """The ids of the images of its training splits that one run did not train on."""

    fold: Set[str]
    holdout: Set[str]
    calibration: Set[str]

    @classmethod
    def of(cls, division: Division, settings: DataSettings) -> "HeldOut":
        fold = division.folds[settings.fold] if division.folds else frozenset()
        return cls(fold, division.holdout, division.calibration)

    def all(self) -> set[str]:
        return {*self.fold, *self.holdout, *self.calibration}


def main_splits(splits: list[Split]) -> list[Split]:
    """The training splits other than Visual Genome's, or all of them if there are no others.

    Visual Genome's questions cover validation images too. So beside other splits they are extras, which are
    used only where they are about those splits' training images.
    """
    others = [split for split in splits if split.entry.file_format != VISUAL_GENOME]
    return others or splits


@dataclass
class Divider:
    """Makes the choices for a new run. It reads the splits only if a choice needs their ties."""

    cache: Cache
    settings: DataSettings
    images: FeatureSet
    val_splits: Sequence[Split]
    reporter: Reporter

    def folds_and_holdout(self, other_fold: Run | None) -> Division:
        """`other_fold` is a run of the same study, whose folds hold for this one too."""
        if not (self.settings.folds or self.settings.holdout or self.settings.group):
            return Division()
        folds = division_of(other_fold, self.cache).folds if other_fold else ()
        division = folds_and_holdout(self._ties, self.settings, folds)
        if not division.folds:
            return division
        # The fold is the run's test. So it is kept out of validation too, which chooses the epoch.
        return division._replace(
            unvalidated=self._val_ties.tied_to(self._ties, division.folds[self.settings.fold])
        )

    def val_of_training_groups(self) -> set[str]:
        """The validation images whose group, such as a patient, is in the training splits too."""
        if not (self._group and self.val_splits):
            return set()
        shared = self._val_ties.grouped_with(self._ties)
        if shared:
            self.reporter.warn(
                f"not validating on {len(shared):,} of the {len(self._val_ties.groups):,} images of split "
                f"{self.settings.val!r}: their {self._group} is in the training data too"
            )
        elif self.settings.group and not any(self._val_ties.groups.values()):
            self.reporter.warn(
                f"split {self.settings.val!r} has no {self._group}, so it may overlap training"
            )
        return shared

    def calibration(self, train: QuestionTable, is_new_to_source: np.ndarray) -> set[str]:
        """Images to set aside from `train`. `is_new_to_source` is a mask of its questions."""
        most_questions = self.settings.calibration_share * len(train)
        if most_questions < FEWEST_CALIBRATION_QUESTIONS:
            return set()
        images, counts = np.unique(train.images[is_new_to_source], return_counts=True)
        question_counts = dict(zip(train.texts[images], counts.tolist(), strict=True))
        return calibration_images(self._ties, question_counts, most_questions)

    @cached_property
    def _group(self) -> str | None:
        return self.settings.group or remembered_group(self.cache, self.settings.train_splits)

    @cached_property
    def _ties(self) -> Ties:
        grouping = group_of if self.settings.group else group_if_any
        records = chain(*_main_splits_of(self.settings, self.cache))
        return Ties.read(records, self._group, grouping, self._pictures)

    @cached_property
    def _val_ties(self) -> Ties:
        grouping = group_of if self.settings.group and self.settings.folds else group_if_any
        return _validation_ties(self.val_splits, self._ties, self._group, grouping, self._pictures)

    def _pictures(self, image_ids: Sequence[str]) -> dict[str, int]:
        present = [image_id for image_id in image_ids if image_id in self.images.store_of]
        return dict(zip(present, pictures(self.images, present), strict=True))


def held_out_by(run: Run, cache: Cache) -> HeldOut:
    """Raises unless the cache has the run's training splits."""
    return HeldOut.of(division_of(run, cache), run.config.data)


def division_of(run: Run, cache: Cache, val_splits: Sequence[Split] = ()) -> Division:
    """As the run was trained. Its `unvalidated` images are complete only for `val_splits`."""
    run.require_its_splits(cache, run.config.data.train_splits)
    stored = run.inputs.division if run.inputs and run.origin.holds_out_copies else None
    if stored is None:
        return _worked_out_again(run, cache, val_splits)
    if not any(part.size for part in stored):
        return Division()
    records = chain(*_main_splits_of(run.config.data, cache), *val_splits)
    return stored.among({record.image_id for record in records})


def _worked_out_again(run: Run, cache: Cache, val_splits: Sequence[Split]) -> Division:
    """For a run that stores no division. It goes by that run's fingerprints, and by the rules of its time."""
    settings = run.config.data
    if not (settings.folds or settings.holdout):
        return Division()
    inputs = run.inputs if run.origin.holds_out_copies else None  # Format 1 went by ids alone.
    contents: Fingerprints = inputs.contents_of if inputs else lambda image_ids: {}
    ties = Ties.read(chain(*_main_splits_of(settings, cache)), settings.group, earlier_group, contents)
    division = folds_and_holdout(ties, settings)
    held = HeldOut.of(division, settings)
    if inputs and settings.group and not run.config.init:  # A source may have trained on any image.
        held_contents = np.array(list(inputs.contents_of(list(held.all())).values()), np.uint64)
        if np.isin(held_contents, inputs.trained_images).any():
            problem = f"the values of {settings.group} have changed since {run.name} was trained"
            remedy = "Put the earlier questions back with --replace, or train a new run."
            raise InputError(cache.folder, f"{problem}, and it does not record what it held out", remedy)
    if not held.fold:
        return division
    val_ties = _validation_ties(val_splits, ties, settings.group, earlier_group, contents)
    return division._replace(unvalidated=val_ties.tied_to(ties, held.fold))


def _validation_ties(
    val_splits: Sequence[Split], main: Ties, field: str | None, grouping: Grouping, fingerprints: Fingerprints
) -> Ties:
    """An image that the training splits have too keeps the ties that it has there."""
    records = list(chain(*val_splits))
    own_records = (record for record in records if record.image_id not in main.groups)
    try:
        ties = Ties.read(own_records, field, grouping, fingerprints)
    except InputError as error:
        if error.place != f"--group {field}":
            raise
        remedy = "Give the validation split that field too, or train with --val none."
        raise InputError(error.place, f"validation {error.problem}", remedy) from error
    shared = {
        record.image_id: main.groups[record.image_id] for record in records if record.image_id in main.groups
    }
    return ties._replace(groups=ties.groups | shared)


def _main_splits_of(settings: DataSettings, cache: Cache) -> list[Split]:
    return main_splits([cache.split(name) for name in settings.train_splits])
