"""Runs' answers to the questions of a cache."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_pyg.api.cautions import cautions, chose_its_epoch
from dcgcn_pyg.api.questions import Questions
from dcgcn_pyg.api.ranking import BATCH_SIZES, Ranker, Ranking
from dcgcn_pyg.data.batching import rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.evaluation.accuracy import Results, as_choices
from dcgcn_pyg.evaluation.blind import blind_answers
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.splits import main_splits


class Answered(NamedTuple):
    ranking: Ranking
    results: Results
    rows: np.ndarray  # of these questions among all. A fold answers only some.


def pooled(parts: Sequence[Answered]) -> Answered:
    """The answers of folds as one, in the questions' order."""
    if not parts[1:]:
        return parts[0]
    rows, ranking = (
        np.concatenate([part.rows for part in parts]),
        list(chain(*(part.ranking for part in parts))),
    )
    columns: list[Any] = [
        own[0] and list(chain(*own)) for own in zip(*(part.results for part in parts), strict=True)
    ]
    order = rows.argsort().tolist()
    return Answered([ranking[at] for at in order], Results(*columns).take(order), rows[order])


@dataclass
class Answerer:
    questions: Questions
    device: torch.device
    reporter: Reporter
    features: str | None
    multiple_choice: bool
    ensemble: bool
    clusters: Sequence[str] | None = None
    cautions: list[str] = field(default_factory=list)
    _blind: dict[object, list[str]] = field(default_factory=dict)

    def images_for(self, run: Run) -> FeatureSet:
        images = self.questions.cache.features(self.features or run.config.data.features)
        run.require_its_features(images)
        images.require(self.questions.table_for(run).image_ids(), f"split {self.questions.name!r}")
        return images

    def check(self, run: Run) -> None:
        """Warns of each caution once, also where several runs earn it."""
        asked = self.questions
        for caution in cautions(run, asked.cache, asked.splits, asked.table_for(run), self.images_for(run)):
            caution = f"fold {run.config.data.fold}: " * asked.by_fold + caution
            if caution not in self.cautions:
                self.cautions.append(caution)
                self.reporter.warn(caution)

    def validated_on(self, run: Run) -> int:
        """How many of the questions helped to choose the run's epoch."""
        asked = self.questions
        return chose_its_epoch(run, asked.splits, asked.table_for(run), self.images_for(run))

    def answer(self, runs: Sequence[Run], top: int, metric: str | None = None) -> list[Answered]:
        """Each run's answers and, after them, those of an ensemble.

        Of folds, only the runs that held a question out answer it together.
        """
        choices = self.questions.choices() if self.multiple_choice else None
        teams: dict[object, list[int]] = {}
        for at, run in enumerate(runs):
            self.check(run)
            teams.setdefault(self.questions.rows_for(run).tobytes() if self.ensemble else at, []).append(at)
        alone, together = dict[int, Answered](), []
        for team in teams.values():
            rows, table = self.questions.rows_for(runs[team[0]]), self.questions.table_for(runs[team[0]])
            references = [given._replace(metric=metric) if metric else given for given in table.references()]
            asked = Results(
                table.question_ids.tolist(),
                table.texts[table.images].tolist(),
                [],
                as_choices(references) if choices else references,
                clusters=self.clusters and [self.clusters[row] for row in rows],
            )
            found = []
            for ranking in self._together(
                [runs[at] for at in team], top, choices and [choices[row] for row in rows]
            ):
                answers, confidences = map(list, zip(*(answers[0] for answers in ranking), strict=True))
                found.append(
                    Answered(ranking, asked._replace(answers=answers, confidences=confidences), rows)
                )
            alone.update(zip(team, found, strict=False))
            together.append(found[-1])
        if self.ensemble:
            self.questions.require_each_once([runs[team[0]] for team in teams.values()], "--ensemble")
        return [alone[at] for at in range(len(runs))] + ([pooled(together)] if self.ensemble else [])

    def blind(self, run: Run, asked: Answered) -> Answered:
        """What the run's training questions say to these. Raises unless the cache has them."""
        data, held = run.config.data, self.questions.held_out_by(run)
        key = data.train, frozenset(left_out := held.fold | held.holdout), asked.rows.tobytes()
        if key not in self._blind:
            splits = main_splits([self.questions.cache.split(name) for name in data.train_splits])
            training = (record for record in chain(*splits) if record.image_id not in left_out)
            records, choices = (
                list(self.questions),
                self.questions.choices() if self.multiple_choice else None,
            )
            self._blind[key] = blind_answers(
                training,
                [records[row] for row in asked.rows],
                choices and [choices[row] for row in asked.rows],
            )
        return asked._replace(results=asked.results._replace(answers=self._blind[key], confidences=None))

    def _together(
        self, runs: Sequence[Run], top: int, choices: Sequence[tuple[str, ...]] | None
    ) -> list[Ranking]:
        """The runs take each batch in turn, so an ensemble keeps no scores."""
        size, table = BATCH_SIZES[self.device.type], self.questions.table_for(runs[0])
        row_sets = rows_by_image(table.images, size)
        rankings: list[Ranking] = [[[]] * len(table) for _ in range(len(runs) + (len(runs) > 1))]

        with ExitStack() as stack:
            models, streams = [], []
            for run in runs:
                images, (model, position) = self.images_for(run), run.best_model()
                when = "part-way through" if position.batches else "from"
                epoch = len(position.history) + bool(position.batches)
                self.reporter.note(f"{run.folder}: weights {when} epoch {epoch}")
                loader = stack.enter_context(Loader(images, size, self.device))
                streams.append(loader.batches(run.batcher(self.questions.table_for(run), model), row_sets))
                models.append(model.to(self.device))
            vocabularies, calibrations = [run.vocabulary for run in runs], [run.calibration for run in runs]
            rank = Ranker(models, vocabularies, table.form, calibrations)
            advance = stack.enter_context(self.reporter.bar("answering", len(table)))
            for rows, *batches in zip(row_sets, *streams, strict=True):
                offered = choices and [choices[row] for row in rows]
                for ranking, found in zip(rankings, rank(batches, top, offered), strict=True):
                    for row, answers in zip(rows.tolist(), found, strict=True):
                        ranking[row] = answers
                advance(len(rows))
        return rankings
