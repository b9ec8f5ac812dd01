"""From a batch to ranked answers, for the questions of a cache and for new ones alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.answers import Form, plain
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.evaluation.calibration import Calibration
from dcgcn_pyg.explain.example import Answer
from dcgcn_pyg.models.base import VQAModel, answer_scores, answers_of

BATCH_SIZES = {"cpu": 64, "mps": 64, "cuda": 256}
TOP = 5
Ranking = list[list[Answer]]  # each question's answers, best first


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
        self._calibrations = calibrations or [None] * len(models)
        self._models, self._vocabularies, self._form = models, vocabularies, form
        self._joined: tuple[list[list[str]], Vocabulary, list[Tensor]] | None = None

    @torch.no_grad()
    def __call__(
        self, batches: Sequence[VQABatch], top: int, choices: Sequence[tuple[str, ...]] | None = None
    ) -> list[Ranking]:
        """`batches` has the same questions once for each model. The ensemble's ranking comes last."""
        logits = [model(batch) for model, batch in zip(self._models, batches, strict=True)]
        scores = [
            calibration.scores(own, model.has_softmax) if calibration else answer_scores(model, own)
            for model, own, calibration in zip(self._models, logits, self._calibrations, strict=True)
        ]
        lists = list(map(answers_of, self._models, self._vocabularies, batches))
        vocabularies = [
            own if answers is own.answers else Vocabulary([], answers)
            for own, answers in zip(self._vocabularies, lists, strict=True)
        ]
        outputs = list(zip(logits, scores, vocabularies, strict=True))
        if scores[1:]:
            joint, columns = self._join(lists, scores[0].device)
            mean = scores[0].new_zeros(len(scores[0]), len(joint.answers))
            for own, each in zip(columns, scores, strict=True):
                mean.index_add_(1, own, each, alpha=1 / len(scores))
            outputs.append((mean, mean, joint))
        return [ranked(*output, top, choices, self._form) for output in outputs]

    def _join(self, lists: list[list[str]], device: torch.device) -> tuple[Vocabulary, list[Tensor]]:
        """All the models' answers, and the columns of each one's. For most models they never change."""
        if not self._joined or self._joined[0] != lists:
            spellings = {self._form(answer): answer for each in lists[::-1] for answer in each[::-1]}
            joint = Vocabulary([], list(spellings.values()))
            columns = [[joint.answer_id(answer, self._form) for answer in each] for each in lists]
            self._joined = lists, joint, [torch.tensor(each).to(device) for each in columns]
        return self._joined[1:]


def ranked(
    logits: Tensor,
    scores: Tensor,
    vocabulary: Vocabulary,
    top: int,
    choices: Sequence[tuple[str, ...]] | None = None,
    form: Form = plain,
) -> Ranking:
    """From `[questions, answers]`. Of equals the first wins, and choices that the run lacks come last."""
    if top < 1:
        raise InputError("top", f"{top} leaves no answer", "Give 1 or more.")
    if choices:
        ranking = []
        for offered, keys, values in zip(choices, logits.cpu().numpy(), scores.cpu().numpy(), strict=True):
            ids = np.array([vocabulary.answer_id(choice, form) for choice in offered])
            order = np.where(ids >= 0, -keys[ids], np.inf).argsort(kind="stable")[:top]
            ranking.append([Answer(offered[at], float(values[ids[at]] * (ids[at] >= 0))) for at in order])
        return ranking
    best = (
        logits.argmax(dim=1, keepdim=True)
        if top == 1
        else logits.argsort(descending=True, stable=True)[:, :top]
    )
    rows = zip(best.tolist(), scores.gather(1, best).tolist(), strict=True)
    return [[Answer(vocabulary.answers[id], score) for id, score in zip(*row, strict=True)] for row in rows]
