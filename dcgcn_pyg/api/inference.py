"""Runs' answers to the questions of a cache."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_pyg.api.cautions import cautions, chose_its_epoch
from dcgcn_pyg.api.older_caches import add_missing_answers
from dcgcn_pyg.api.questions import Questions
from dcgcn_pyg.api.ranking import BATCH_SIZES, Ranker, Ranking
from dcgcn_pyg.data.batching import rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.evaluation.accuracy import Results, as_choices
from dcgcn_pyg.evaluation.blind import blind_answers
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.dividing import main_splits

Item = TypeVar("Item")
Choices = list[tuple[str, ...]]  # for each question


class Answered(NamedTuple):
    """The answers of a run or an ensemble."""

    ranking: Ranking
    results: Results  # each question's best answer, with what is needed to score it
    rows: np.ndarray  # the positions of these questions among all, since a fold answers only some


def pooled(parts: Sequence[Answered]) -> Answered:
    """The answers of several folds as one, in the questions' order."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    ranking = [answers for part in parts for answers in part.ranking]
    columns: list[Any] = []
    for pieces in zip(*(part.results for part in parts), strict=True):
        # An optional column, such as the confidences, is absent from all parts or from none.
        columns.append(list(chain(*pieces)) if pieces[0] else pieces[0])
    order = rows.argsort().tolist()
    return Answered([ranking[at] for at in order], Results(*columns).take(order), rows[order])


@dataclass
class Answerer:
    """Has runs answer the questions, and gathers the cautions about their scores."""

    questions: Questions
    device: torch.device
    reporter: Reporter
    features: str | None  # a feature set to use in place of each run's own
    multiple_choice: bool
    ensemble: bool
    group: str | None = None  # the field whose values count as independent samples
    clusters: Sequence[str] | None = None  # each question's independent sample, if that is not its image
    cautions: list[str] = field(default_factory=list)
    _blind_answers: dict[object, list[str]] = field(default_factory=dict)
    _of_trained_groups: dict[int, np.ndarray] = field(default_factory=dict)

    def images_for(self, run: Run) -> FeatureSet:
        images = self.questions.cache.features(self.features or run.config.data.features)
        run.require_its_features(images)
        images.require(self.questions.table_for(run).image_ids(), f"split {self.questions.name!r}")
        return images

    def validated_on(self, run: Run) -> int:
        """How many of the questions helped to choose the run's epoch."""
        return chose_its_epoch(
            run, self.questions.splits, self.questions.table_for(run), self.images_for(run)
        )

    def of_trained_groups(self, run: Run) -> np.ndarray:
        """The rows of the questions whose group the run trained on."""
        if self.group is None:
            return np.empty(0, int)
        if id(run) not in self._of_trained_groups:
            self._of_trained_groups[id(run)] = self.questions.of_trained_groups(run, self.group)
        return self._of_trained_groups[id(run)]

    def answer(
        self, runs: Sequence[Run], top: int, metric: str | None = None
    ) -> tuple[list[Answered], Answered | None]:
        """The answers of each run, and those of their ensemble if one was asked for."""
        choices = self._choices()
        for run in runs:
            self._gather_cautions(run)
        if not self.ensemble:
            return [self._answer_together([run], top, metric, choices)[0] for run in runs], None

        # A team is the runs that have the same questions to answer: all runs, or those of one fold.
        teams: dict[bytes, list[int]] = defaultdict(list)
        for at, run in enumerate(runs):
            teams[self.questions.rows_for(run).tobytes()].append(at)
        by_run: dict[int, Answered] = {}
        by_team: list[Answered] = []
        for team in teams.values():
            answered = self._answer_together([runs[at] for at in team], top, metric, choices)
            by_run.update(zip(team, answered[: len(team)], strict=True))
            by_team.append(answered[-1])
        self.questions.require_each_once([runs[team[0]] for team in teams.values()], "--ensemble")
        return [by_run[at] for at in range(len(runs))], pooled(by_team)

    def blind(self, run: Run, answered: Answered) -> Answered:
        """The blind baseline's answers to the same questions, learned from the run's training questions.

        Raises an `InputError` unless the cache has those.
        """
        data = run.config.data
        left_out = self.questions.held_out_by(run).all()
        key = data.train, frozenset(left_out), answered.rows.tobytes()
        if key not in self._blind_answers:
            splits = main_splits([self.questions.cache.split(name) for name in data.train_splits])
            training = (record for record in chain(*splits) if record.image_id not in left_out)
            records = list(self.questions)
            asked = [records[row] for row in answered.rows]
            self._blind_answers[key] = blind_answers(training, asked, _at(self._choices(), answered.rows))
        results = answered.results._replace(answers=self._blind_answers[key], confidences=None)
        return answered._replace(results=results)

    def _choices(self) -> Choices | None:
        return self.questions.choices() if self.multiple_choice else None

    def _gather_cautions(self, run: Run) -> None:
        """Warns of each caution once, even if several runs give cause for it."""
        questions = self.questions
        prefix = f"fold {run.config.data.fold}: " if questions.by_fold else ""
        table = questions.table_for(run)
        found = cautions(run, questions.cache, questions.splits, table, self.images_for(run))
        if count := len(self.of_trained_groups(run)):
            found.append(
                f"the run was trained on the {self.group} of {count:,} of these {len(table):,} questions, so "
                f"the result is too optimistic for a new {self.group}. "
                f"Use `dcgcn-preprocess split --group {self.group}` to make splits that share none"
            )
        for text in found:
            caution = prefix + text
            if caution not in self.cautions:
                self.cautions.append(caution)
                self.reporter.warn(caution)

    def _answer_together(
        self, runs: Sequence[Run], top: int, metric: str | None, choices: Choices | None
    ) -> list[Answered]:
        """Each run's answers, then their ensemble's if there are several. They have the same questions."""
        rows = self.questions.rows_for(runs[0])
        table = self.questions.table_for(runs[0])
        references = [given._replace(metric=metric) if metric else given for given in table.references()]
        unanswered = Results(
            table.question_ids.tolist(),
            table.texts[table.images].tolist(),
            answers=[],
            references=as_choices(references) if choices else references,
            clusters=_at(self.clusters, rows),
        )
        answered = []
        for ranking in self._rank_together(runs, top, _at(choices, rows)):
            results = unanswered._replace(
                answers=[answers[0].answer for answers in ranking],
                confidences=[answers[0].score for answers in ranking],
            )
            answered.append(Answered(ranking, results, rows))
        return answered

    def _rank_together(self, runs: Sequence[Run], top: int, choices: Choices | None) -> list[Ranking]:
        """All runs answer a batch before the next is read, so only one batch's scores are ever held."""
        batch_size = BATCH_SIZES[self.device.type]
        table = self.questions.table_for(runs[0])
        rows_by_batch = rows_by_image(table.images, batch_size)
        num_rankings = len(runs) + 1 if len(runs) > 1 else 1
        rankings: list[Ranking] = [[[]] * len(table) for _ in range(num_rankings)]

        with ExitStack() as stack:
            models = []
            batches_by_run = []
            for run in runs:
                images = self.images_for(run)
                add_missing_answers(run, images, str(self.device), self.reporter)
                model = self._best_model(run)
                loader = stack.enter_context(Loader(images, batch_size, self.device))
                batcher = run.batcher(self.questions.table_for(run), model)
                batches_by_run.append(loader.batches(batcher, rows_by_batch))
                models.append(model.to(self.device))
            vocabularies = [run.vocabulary for run in runs]
            calibrations = [run.calibration for run in runs]
            ranker = Ranker(models, vocabularies, table.form, calibrations)

            advance = stack.enter_context(self.reporter.bar("answering", len(table)))
            for rows, *batches in zip(rows_by_batch, *batches_by_run, strict=True):
                batch_rankings = ranker.rank(batches, top, _at(choices, rows))
                for ranking, batch_ranking in zip(rankings, batch_rankings, strict=True):
                    for row, answers in zip(rows.tolist(), batch_ranking, strict=True):
                        ranking[row] = answers
                advance(len(rows))
        return rankings

    def _best_model(self, run: Run) -> VQAModel:
        """Loads the model, and notes which epoch its weights are from, if they were trained in epochs."""
        model, position = run.best_model()
        finished_epochs = len(position.history)
        if position.batches:
            self.reporter.note(f"{run.name}: weights part-way through epoch {finished_epochs + 1}")
        elif finished_epochs:
            self.reporter.note(f"{run.name}: weights from epoch {finished_epochs}")
        return model


def _at(values: Sequence[Item] | None, rows: np.ndarray) -> list[Item] | None:
    return None if values is None else [values[row] for row in rows]
