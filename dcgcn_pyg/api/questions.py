"""The questions of a cache that runs are scored on, and which of them each run answers."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from os import PathLike

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.questions.choices import shuffled
from dcgcn_preprocess.records import GQA
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.gqa import gqa_metrics
from dcgcn_pyg.evaluation.summary import clusters_by
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.dividing import HeldOut, held_out_by, main_splits
from dcgcn_pyg.training.holdouts import group_if_any

FOLDS = "folds"  # the questions of each fold, which is its run's test
HOLDOUT = "holdout"  # the images of `--holdout`, or of the folds if the runs are folds


class Questions:
    """A split of a cache, or the questions on the images that the runs held out.

    If the runs are folds, each answers only the questions that it held out itself, and `by_fold` is true.
    A row is a question's position among all of them.
    """

    def __init__(
        self,
        cache: Cache,
        name: str,
        runs: Sequence[Run],
        reporter: Reporter,
        choices: str | PathLike[str] | None = None,
    ) -> None:
        self.cache = cache
        self.name = name
        self.place = f"{cache.folder}, split {name!r}"
        self.by_fold = False
        self._runs = runs
        self._held_out_images: set[str] | None = None  # None for a split of the cache
        self._held_out_by_run: dict[int, HeldOut] = {}
        self._tables: dict[tuple[int, tuple[str, ...]], QuestionTable] = {}
        self._groups: dict[tuple[str, str], list[tuple[str, str]]] = {}
        if name in (FOLDS, HOLDOUT) and name not in cache.manifest.splits:
            data = runs[0].config.data
            self.by_fold = bool(data.folds)
            self._held_out_images = self._images_held_out()
            self.splits = main_splits([cache.split(each) for each in data.train_splits])
        else:
            self.splits = [cache.split(name)]
            if name in (FOLDS, HOLDOUT) and any(map(_holds_out_images, runs)):
                reporter.warn(f"scoring the cache's own split {name!r}, not the images that the run held out")
        self.gqa = gqa_metrics(all(split.metric == GQA for split in self.splits), self, choices)

    def _images_held_out(self) -> set[str]:
        """By any of the runs. They must all be folds of the same splits, or all have the same holdout."""
        first = self._runs[0]
        images: set[str] = set()
        for run in self._runs:
            if self.name == FOLDS and not run.config.data.folds:
                raise InputError(run.name, "has no folds", "Name another --split, or train with --folds.")
            if not _holds_out_images(run):
                remedy = "Name another --split, or train with --holdout or --folds."
                raise InputError(run.name, "held out no images", remedy)
            held_out = self.held_out_by(run)
            data = run.config.data
            is_same_kind = data.train == first.config.data.train and bool(data.folds) == self.by_fold
            is_same_holdout = self.by_fold or held_out.holdout == self.held_out_by(first).holdout
            if not (is_same_kind and is_same_holdout):
                remedy = "Compare runs with the same --train, --holdout, --folds and --group."
                raise InputError(run.name, f"held out other images than {first.name}", remedy)
            images |= held_out.fold or held_out.holdout
        return images

    def __iter__(self) -> Iterator[QuestionRecord]:
        records = chain(*self.splits)
        if self._held_out_images is None:
            return records
        return (record for record in records if record.image_id in self._held_out_images)

    def held_out_by(self, run: Run) -> HeldOut:
        """Raises unless the cache has the run's training splits."""
        if id(run) not in self._held_out_by_run:
            self._held_out_by_run[id(run)] = held_out_by(run, self.cache)
        return self._held_out_by_run[id(run)]

    def choices(self) -> list[tuple[str, ...]]:
        """Each question's choices, shuffled so that the file's order cannot decide a tie."""
        choices = [tuple(map(sys.intern, shuffled(record.choices, record.text))) for record in self]
        if lacking := choices.count(()):
            remedy = "Give a multiple-choice split, or drop --multiple-choice."
            raise InputError(self.place, f"{lacking:,} questions have no choices", remedy)
        return choices

    def clusters(self, group: str | None) -> tuple[str | None, list[str] | None]:
        """The field whose values count as independent samples, and each question's cluster under it.

        Without `group`, it is the first field that a split or a run was divided by and that the questions
        have. If there is none, both are None, and the images are the samples.
        """
        if group:
            return group, clusters_by(self, group)
        manifest = self.cache.manifest
        trained_on = [name for run in self._runs for name in run.config.data.train_splits]
        of_runs = [run.config.data.group for run in self._runs]
        of_splits = [field for split in self.splits for field in manifest.groups_of(split.name)]
        # Where the runs chose the questions, their fields come first.
        fields = [*of_runs[::-1], *of_splits] if self._held_out_images else [*of_splits, *of_runs]
        fields += [
            field for name in trained_on if name in manifest.splits for field in manifest.groups_of(name)
        ]
        for field in dict.fromkeys(filter(None, fields)):
            try:
                return field, clusters_by(self, field)
            except InputError:
                continue
        return None, None

    def of_trained_groups(self, run: Run, field: str) -> np.ndarray:
        """The rows that the run answers and whose group, such as a patient, it trained on.

        There are none if it trained on all those very images, which has its own caution. Nor are there any if
        the cache lacks the run's training splits, since another cache may number its patients anew.
        """
        try:
            left_out = self.held_out_by(run).all()
        except InputError:
            return np.empty(0, int)
        data = run.config.data
        if (data.train, field) not in self._groups:
            records = chain(*main_splits([self.cache.split(name) for name in data.train_splits]))
            pairs = {(record.image_id, group_if_any(record, field)) for record in records if record.answers}
            self._groups[data.train, field] = list(pairs)
        trained = [pair for pair in self._groups[data.train, field] if pair[0] not in left_out]
        images = {image_id for image_id, _ in trained}
        groups = {group for _, group in trained}
        is_of_trained_group = np.array([group_if_any(record, field) in groups for record in self])
        is_trained_image = np.array([record.image_id in images for record in self])
        rows = self.rows_for(run)
        rows = rows[is_of_trained_group[rows]]
        return rows[:0] if is_trained_image[rows].all() else rows

    def whole_table(self, run: Run) -> QuestionTable:
        """All the questions, as the run reads them."""
        limits = run.config.data.max_words, run.config.data.dropped_relations
        if limits not in self._tables:
            self._tables[limits] = QuestionTable.read(self, *limits)
        return self._tables[limits]

    def rows_for(self, run: Run) -> np.ndarray:
        """The positions of the questions that the run answers."""
        table = self.whole_table(run)
        if not self.by_fold:
            return np.arange(len(table))
        fold = self.held_out_by(run).fold
        # The table keeps each image id once, among its `texts`, and `images` has each row's position there.
        is_in_fold = np.array([text in fold for text in table.texts])
        return np.flatnonzero(is_in_fold[table.images])

    def table_for(self, run: Run) -> QuestionTable:
        """The questions that the run answers."""
        table = self.whole_table(run)
        return table.take(self.rows_for(run)) if self.by_fold else table

    def require_each_once(self, runs: Sequence[Run], name: str) -> None:
        """Raises unless the runs together answer every question exactly once. The error calls them `name`."""
        rows = np.concatenate([self.rows_for(run) for run in runs])
        if not len(rows) == len(np.unique(rows)) == len(self.whole_table(runs[0])):
            remedy = "Name the same folds of every system, or finish them with `dcgcn-train --resume`."
            raise InputError(name, "its folds do not hold out each of the questions once", remedy)


def _holds_out_images(run: Run) -> bool:
    return bool(run.config.data.holdout or run.config.data.folds)
