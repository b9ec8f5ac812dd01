"""What training minimises."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.base import VQAModel, as_wide
from dcgcn_pyg.models.losses import ONE_FOR_EACH, collect_losses, wrong_shape
from dcgcn_pyg.nn.layout import to_device
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.runs.checkpoint import EpochMetrics

MOST_KINDS = 200  # A rarer kind's prior would be little more than its questions' own answers.


class Objective(nn.Module):
    """The loss of the model's answers, plus those that it records."""

    def __init__(self, model: VQAModel) -> None:
        super().__init__()
        self.model = model
        self.smoothing = 0.0  # The share of a target that is spread over all answers.
        self.rounded_dtype: torch.dtype | None = None  # That of autocast, to round all weights to at once.
        self.recorded: dict[str, Tensor] = {}  # In the last call: [questions], without gradients.

    def forward(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        """A loss for each question of the batch, which holds these rows of the training table."""
        with collect_losses() as recorded:
            losses = self._answer_losses(batch, rows)
        self.recorded = {}
        for name, value in recorded.items():
            if name in EpochMetrics.__struct_fields__:
                raise InputError(
                    f"record_loss({name!r})", "a run's metrics have that name", "Choose another."
                )
            if value.dim() and value.shape != losses.shape:
                raise wrong_shape(name, value, f" for {len(losses)} questions")
            if batch.static and not value.dim():
                return self._without_blanks(batch, rows, name)
            self.recorded[name] = value.detach().to(losses).expand_as(losses)
            losses = losses + value.to(losses)
        return losses

    def _without_blanks(self, batch: VQABatch, rows: np.ndarray, name: str) -> Tensor:
        """One number may be a mean that counts the blank questions, so the model runs again without them."""
        if batch.unpadded is None:
            problem = "is one number, which cannot leave out the blank questions that CUDA graphs need"
            raise InputError(
                f"record_loss({name!r})", problem, f"{ONE_FOR_EACH}, or set static_shapes=false."
            )
        losses = self.forward(batch.unpadded.to(batch.tokens.device), rows)
        blanks = 0, batch.num_questions - len(losses)
        self.recorded = {name: functional.pad(value, blanks) for name, value in self.recorded.items()}
        return functional.pad(losses, blanks)

    def _answer_losses(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        return self._losses(self._logits(batch), batch)

    def _logits(self, batch: VQABatch) -> Tensor:
        if not (self.rounded_dtype and (weights := self._linear_weights)):
            return self.model(batch)
        rounded = dict(zip(weights, _Rounded.apply(self.rounded_dtype, *weights.values()), strict=True))
        return functional_call(self.model, rounded, (batch,), tie_weights=False)

    @cached_property
    def _linear_weights(self) -> dict[str, nn.Parameter]:
        return {
            f"{name}.{own}": weight
            for name, layer in self.model.named_modules()
            if type(layer) is Linear
            for own, weight in layer.named_parameters()
        }

    def _losses(self, logits: Tensor, batch: VQABatch) -> Tensor:
        assert batch.target is not None
        target = batch.target
        target = target.lerp(target.mean(dim=1, keepdim=True), self.smoothing) if self.smoothing else target
        losses = self.model.losses(logits, target)
        if losses.shape != (batch.num_questions,):
            place = f"{type(self.model).__name__}.losses"
            raise InputError(
                place, f"returned shape {list(losses.shape)}", "Return a loss for each question."
            )
        return losses


class _Rounded(torch.autograd.Function):
    """Autocast takes a launch to round each weight, and another for its gradient. This takes two in all."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.dtype = weights[0].dtype
        return tuple(_converted(weights, dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        widened = iter(_converted([each for each in gradients if each is not None], ctx.dtype))
        return None, *(None if each is None else next(widened) for each in gradients)


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return copies


class LearnedMixin(nn.Module):
    """In training, adds what the kind of question gives away to the logits, so the model need not learn it.

    It is from Clark, Yatskar and Zettlemoyer (EMNLP 2019).
    `exclusive` says that the answers compete in a softmax, and do not each have a sigmoid.
    """

    def __init__(self, width: int, exclusive: bool) -> None:
        super().__init__()
        self.exclusive = exclusive
        self.trust = nn.Linear(width, 1)
        self.smoothing = nn.Parameter(torch.tensor(-1.0))

    def forward(self, hidden: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """From `[Q, width]` and probabilities `[Q, answers]`: the term to add, and its entropy `[Q]`."""
        trust, floor = functional.softplus(self.trust(hidden).float()), self.smoothing.sigmoid()
        if self.exclusive:
            term = trust * (prior + floor).log()
            return term, -(term.softmax(dim=1) * term.log_softmax(dim=1)).sum(dim=1)
        term = trust * ((prior + floor).log() - (1 - prior + floor).log())
        return term, (functional.softplus(term) - term * term.sigmoid()).mean(dim=1)


class DebiasedObjective(Objective):
    """The loss of the model and the answer priors together, with a penalty on trusting the priors too far."""

    priors: Tensor

    def __init__(self, model: VQAModel, table: QuestionTable, vocabulary: Vocabulary, penalty: float) -> None:
        super().__init__(model)
        self._penalty, self._kind_of_row = penalty, question_kinds(table)
        self.register_buffer("priors", torch.from_numpy(answer_priors(table, vocabulary, self._kind_of_row)))

    def _answer_losses(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        model: Any = self.model
        seen: list[Tensor] = []
        with model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            logits = self._logits(batch)
        kinds = np.resize(self._kind_of_row[rows], batch.num_questions)  # Blank questions take any.
        term, entropy = model.mixin(seen[-1], self.priors[to_device(kinds, logits.device)])
        return self._losses(logits + as_wide(term, logits), batch) + self._penalty * entropy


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
