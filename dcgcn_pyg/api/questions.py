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
from dcgcn_pyg.training.holdouts import HeldOut
from dcgcn_pyg.training.splits import held_out_by, main_splits

HOLDOUT = "holdout"


class Questions:
    """A split of a cache, or the questions on the images that the runs held out.

    Of those, a fold answers only its own, and `by_fold` is true.
    """

    def __init__(
        self,
        cache: Cache,
        name: str,
        runs: Sequence[Run],
        reporter: Reporter,
        choices: str | PathLike[str] | None = None,
    ) -> None:
        self.cache, self.name, self.place = cache, name, f"{cache.folder}, split {name!r}"
        self.by_fold, self._runs = False, runs
        self._images: set[str] | None = None
        self._held: dict[int, HeldOut] = {}
        self._tables: dict[tuple[int, tuple[str, ...]], QuestionTable] = {}
        if name == HOLDOUT and name not in cache.manifest.splits:
            self._hold_out(runs)
        else:
            self.splits = [cache.split(name)]
            if name == HOLDOUT and any(run.config.data.holdout or run.config.data.folds for run in runs):
                reporter.warn(
                    f"scoring the cache's own split {HOLDOUT!r}, not the images that the run held out"
                )
        self.gqa = gqa_metrics(all(split.metric == GQA for split in self.splits), self, choices)

    def _hold_out(self, runs: Sequence[Run]) -> None:
        first, self._images = runs[0].config.data, set()
        self.by_fold = bool(first.folds)
        for run in runs:
            data = run.config.data
            if not (data.holdout or data.folds):
                remedy = "Name another --split, or train with --holdout or --folds."
                raise InputError(run.folder, "held out no images", remedy)
            held = self.held_out_by(run)
            is_alike = (data.train, bool(data.folds)) == (first.train, self.by_fold)
            if not (is_alike and (self.by_fold or held.holdout == self.held_out_by(runs[0]).holdout)):
                remedy = "Compare runs with the same --train, --holdout, --folds and --group."
                raise InputError(run.folder, f"held out other images than {runs[0].folder}", remedy)
            self._images |= held.fold or held.holdout
        self.splits = main_splits([self.cache.split(name) for name in first.train_splits])

    def __iter__(self) -> Iterator[QuestionRecord]:
        records, images = chain(*self.splits), self._images
        return records if images is None else (record for record in records if record.image_id in images)

    def held_out_by(self, run: Run) -> HeldOut:
        """Raises unless the cache has the run's training splits."""
        if id(run) not in self._held:
            self._held[id(run)] = held_out_by(run, self.cache)
        return self._held[id(run)]

    def choices(self) -> list[tuple[str, ...]]:
        """Of equals the first wins, so they are put in an order that the file's has no part in."""
        choices = [tuple(map(sys.intern, shuffled(record.choices, record.text))) for record in self]
        if lacking := choices.count(()):
            remedy = "Give a multiple-choice split, or drop --multiple-choice."
            raise InputError(self.place, f"{lacking:,} questions have no choices", remedy)
        return choices

    def clusters(self, group: str | None) -> tuple[str | None, list[str] | None]:
        """By the given field, or else by one of theirs that the split or a run was divided by."""
        if group:
            return group, clusters_by(self, group)
        known = [split.entry.group for split in self.splits] + [run.config.data.group for run in self._runs]
        for field in dict.fromkeys(filter(None, known[::-1] if self._images else known)):
            try:
                return field, clusters_by(self, field)
            except InputError:
                continue
        return None, None

    def whole_table(self, run: Run) -> QuestionTable:
        """All the questions, as the run reads them."""
        cut = run.config.data.max_words, run.config.data.dropped_relations
        if cut not in self._tables:
            self._tables[cut] = QuestionTable.read(self, *cut)
        return self._tables[cut]

    def rows_for(self, run: Run) -> np.ndarray:
        """The positions of the questions that the run answers."""
        table = self.whole_table(run)
        if not self.by_fold:
            return np.arange(len(table))
        fold = self.held_out_by(run).fold
        return np.array([text in fold for text in table.texts])[table.images].nonzero()[0]

    def table_for(self, run: Run) -> QuestionTable:
        return self.whole_table(run).take(self.rows_for(run)) if self.by_fold else self.whole_table(run)

    def require_each_once(self, runs: Sequence[Run], name: str) -> None:
        rows = np.concatenate([self.rows_for(run) for run in runs])
        if not len(rows) == len(np.unique(rows)) == len(self.whole_table(runs[0])):
            remedy = "Name the same folds of every system, or finish them with `dcgcn-train --resume`."
            raise InputError(name, "its folds do not hold out each of the questions once", remedy)
