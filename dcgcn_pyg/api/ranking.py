"""From a batch to ranked answers, for the questions of a cache and for new ones alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.answers import Form, plain
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.evaluation.calibration import Calibration
from dcgcn_pyg.models.base import VQAModel, answer_scores, answers_of

BATCH_SIZES = {"cpu": 64, "mps": 64, "cuda": 256}  # questions in a batch, by the type of device
TOP = 5  # how many answers a question gets by default
Ranking = list[list[Answer]]  # each question's answers, best first


class _MergedAnswers(NamedTuple):
    """The answers of several models as one list."""

    answers_by_model: list[list[str]]
    vocabulary: Vocabulary  # each answer once
    columns_by_model: list[Tensor]  # where each of a model's answers is in `vocabulary`


class Ranker:
    """Ranks the answers of each model and, if there are several, of their ensemble.

    The ensemble takes the mean score, in which an answer that a model lacks counts as 0. Answers are the same
    if `form` spells them the same.
    """

    def __init__(
        self,
        models: Sequence[VQAModel],
        vocabularies: Sequence[Vocabulary],
        form: Form,
        calibrations: Sequence[Calibration | None] = (),
    ) -> None:
        self._models = models
        self._vocabularies = vocabularies
        self._form = form
        self._calibrations = calibrations or [None] * len(models)
        self._merged: _MergedAnswers | None = None

    @torch.no_grad()
    def rank(
        self, batches: Sequence[VQABatch], top: int, choices: Sequence[tuple[str, ...]] | None = None
    ) -> list[Ranking]:
        """`batches` has the same questions once for each model. The ensemble's ranking comes last."""
        rankings = []
        scores_by_model = []
        answers_by_model = []
        for model, vocabulary, calibration, batch in zip(
            self._models, self._vocabularies, self._calibrations, batches, strict=True
        ):
            logits = model(batch)
            scores = (
                calibration.scores(logits, model.has_softmax) if calibration else answer_scores(model, logits)
            )
            answers = answers_of(model, vocabulary, batch)
            if answers is not vocabulary.answers:  # This model's answers depend on the batch.
                vocabulary = Vocabulary([], answers)
            rankings.append(ranked(logits, scores, vocabulary, top, choices, self._form))
            scores_by_model.append(scores)
            answers_by_model.append(answers)
        if len(self._models) > 1:
            mean, vocabulary = self._mean_scores(scores_by_model, answers_by_model)
            rankings.append(ranked(mean, mean, vocabulary, top, choices, self._form))
        return rankings

    def _mean_scores(
        self, scores_by_model: list[Tensor], answers_by_model: list[list[str]]
    ) -> tuple[Tensor, Vocabulary]:
        """The ensemble's scores `[questions, answers]`, and the vocabulary that names their columns."""
        first = scores_by_model[0]
        # Most models have the same answers for every batch, so the last merge usually serves again.
        if self._merged is None or self._merged.answers_by_model != answers_by_model:
            self._merged = self._merge(answers_by_model, first.device)
        mean = first.new_zeros(len(first), len(self._merged.vocabulary.answers))
        for columns, scores in zip(self._merged.columns_by_model, scores_by_model, strict=True):
            mean.index_add_(1, columns, scores, alpha=1 / len(scores_by_model))
        return mean, self._merged.vocabulary

    def _merge(self, answers_by_model: list[list[str]], device: torch.device) -> _MergedAnswers:
        all_answers = [answer for answers in answers_by_model for answer in answers]
        # Read backwards, so that an answer keeps its first spelling.
        spellings = {self._form(answer): answer for answer in reversed(all_answers)}
        vocabulary = Vocabulary([], list(spellings.values()))
        columns_by_model = [
            torch.tensor([vocabulary.answer_id(answer, self._form) for answer in answers]).to(device)
            for answers in answers_by_model
        ]
        return _MergedAnswers(answers_by_model, vocabulary, columns_by_model)


def ranked(
    logits: Tensor,
    scores: Tensor,
    vocabulary: Vocabulary,
    top: int,
    choices: Sequence[tuple[str, ...]] | None = None,
    form: Form = plain,
) -> Ranking:
    """Each question's `top` answers in the order of `logits`, each with its value in `scores`.

    Both are `[questions, answers]`. In a tie, the earlier answer or choice comes first. A question whose
    `choices` are empty may get any answer.
    """
    if top < 1:
        raise InputError("top", f"{top} leaves no answer", "Give 1 or more.")
    ranking = _ranked_answers(logits, scores, vocabulary, top)
    if choices and any(choices):
        questions = zip(choices, logits.cpu().numpy(), scores.cpu().numpy(), strict=True)
        for row, (own_choices, own_logits, own_scores) in enumerate(questions):
            if own_choices:
                ranking[row] = _ranked_choices(own_choices, own_logits, own_scores, vocabulary, top, form)
    return ranking


def _ranked_answers(logits: Tensor, scores: Tensor, vocabulary: Vocabulary, top: int) -> Ranking:
    if top == 1:
        best_ids = logits.argmax(dim=1, keepdim=True)
    else:
        best_ids = logits.argsort(descending=True, stable=True)[:, :top]
    best_scores = scores.gather(1, best_ids)
    return [
        [Answer(vocabulary.answers[id], score) for id, score in zip(ids, own_scores, strict=True)]
        for ids, own_scores in zip(best_ids.tolist(), best_scores.tolist(), strict=True)
    ]


def _ranked_choices(
    choices: tuple[str, ...],
    logits: np.ndarray,
    scores: np.ndarray,
    vocabulary: Vocabulary,
    top: int,
    form: Form,
) -> list[Answer]:
    """For one question. A choice that is not in the vocabulary comes last, with a score of 0."""
    ids = np.array([vocabulary.answer_id(choice, form) for choice in choices])
    is_known = ids >= 0
    order = np.where(is_known, -logits[ids], np.inf).argsort(kind="stable")[:top]
    return [Answer(choices[at], float(scores[ids[at]]) if is_known[at] else 0.0) for at in order]
