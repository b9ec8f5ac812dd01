"""What training minimises."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.layout import to_device

MOST_KINDS = 200  # A rarer kind's prior would be little more than its questions' own answers.


class Objective(nn.Module):
    """The model's own loss."""

    def __init__(self, model: VQAModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        """A loss for each question of the batch, which holds these rows of the training table."""
        assert batch.target is not None
        return self.model.losses(self.model(batch), batch.target)


class DebiasedObjective(Objective):
    """The loss of the model and the answer priors together, with a penalty on trusting the priors too far."""

    priors: Tensor

    def __init__(self, model: VQAModel, table: QuestionTable, vocabulary: Vocabulary, penalty: float) -> None:
        super().__init__(model)
        self._penalty, self._kind_of_row = penalty, question_kinds(table)
        self.register_buffer("priors", torch.from_numpy(answer_priors(table, vocabulary, self._kind_of_row)))

    def forward(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        assert batch.target is not None
        assert self.model.mixin is not None
        logits, hidden = self.model.answer(batch)
        term, entropy = self.model.mixin(
            hidden, self.priors[to_device(self._kind_of_row[rows], hidden.device)]
        )
        return self.model.losses(logits + term, batch.target) + self._penalty * entropy


def question_kinds(table: QuestionTable) -> np.ndarray:
    """A number for each question: of its type, or else of its first two words. Rare kinds share one."""
    words, starts, counts = table.words
    openings = zip(words[starts].tolist(), words[starts + (counts > 1)].tolist(), strict=True)
    kinds = [given or opening for given, opening in zip(table.question_types.tolist(), openings, strict=True)]
    numbers = {kind: number for number, (kind, _) in enumerate(Counter(kinds).most_common(MOST_KINDS))}
    return np.array([numbers.get(kind, len(numbers)) for kind in kinds])


def answer_priors(table: QuestionTable, vocabulary: Vocabulary, kind_of_row: np.ndarray) -> np.ndarray:
    """Each kind's mean target: `[kinds, answers]`."""
    (answers, scores), sizes = soft_targets(table, vocabulary), np.bincount(kind_of_row)
    totals = np.zeros((len(sizes), len(vocabulary.answers)))
    np.add.at(totals, (kind_of_row[answers.row_of_value()], answers.values), scores)
    return (totals / sizes[:, None]).astype(np.float32)
