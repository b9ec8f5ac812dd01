"""What training minimises."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.base import VQAModel, as_wide, groups_of
from dcgcn_pyg.models.grouping import in_batch_order
from dcgcn_pyg.models.losses import ONE_FOR_EACH, collect_losses, wrong_shape
from dcgcn_pyg.nn.layout import to_device
from dcgcn_pyg.runs.checkpoint import EpochMetrics

# Only the most frequent kinds of question get an answer prior of their own. A rarer kind's prior would be
# little more than its questions' own answers.
MOST_KINDS = 200
FIRST_SMOOTHING_LOGIT = -1.0  # `LearnedMixin` starts by adding its sigmoid, 0.27, to each probability.


class Objective(nn.Module):
    """The loss of the model's answers, plus the losses that the model gives to `record_loss`."""

    def __init__(self, model: VQAModel) -> None:
        super().__init__()
        self.model = model
        self.smoothing = 0.0  # The share of a target that is spread over all answers.
        # Set to autocast's dtype, to cast the weights of all linear layers at once before a forward pass.
        self.rounded_dtype: torch.dtype | None = None
        # The losses that the model recorded in the last call: each `[questions]`, without gradients.
        self.recorded: dict[str, Tensor] = {}

    def forward(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        """Each question's loss, `[questions]`. `rows` are the batch's rows of the training table."""
        with collect_losses() as recorded:
            losses = self._answer_losses(batch, rows)
        self.recorded = {}
        for name, value in recorded.items():
            if name in EpochMetrics.__struct_fields__:
                raise InputError(
                    f"record_loss({name!r})", "a run's metrics have that name", "Choose another."
                )
            is_one_number = value.dim() == 0
            if not is_one_number and value.shape != losses.shape:
                raise wrong_shape(name, value, f" for {len(losses)} questions")
            if is_one_number and batch.static:
                # The number may be a mean that counts the blank questions which pad the batch.
                return self._forward_without_blanks(batch, rows, name)
            self.recorded[name] = value.detach().to(losses).expand_as(losses)
            losses = losses + value.to(losses)
        return losses

    def _forward_without_blanks(self, batch: VQABatch, rows: np.ndarray, loss_name: str) -> Tensor:
        """Run the model again on the real questions alone. The blank questions get losses of zero."""
        if batch.unpadded is None:
            problem = "is one number, which cannot leave out the blank questions that CUDA graphs need"
            raise InputError(
                f"record_loss({loss_name!r})", problem, f"{ONE_FOR_EACH}, or set static_shapes=false."
            )
        losses = self.forward(batch.unpadded.to(batch.tokens.device), rows)
        blanks = batch.num_questions - len(losses)
        self.recorded = {name: functional.pad(value, (0, blanks)) for name, value in self.recorded.items()}
        return functional.pad(losses, (0, blanks))

    def _answer_losses(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        return self._losses(self._logits(batch), batch)

    def _logits(self, batch: VQABatch) -> Tensor:
        if self.rounded_dtype is None or not self._linear_weights:
            return self.model(batch)
        rounded = _CastTogether.apply(self.rounded_dtype, *self._linear_weights.values())
        rounded_by_name = dict(zip(self._linear_weights, rounded, strict=True))
        return functional_call(self.model, rounded_by_name, (batch,), tie_weights=False)

    @cached_property
    def _linear_weights(self) -> dict[str, nn.Parameter]:
        return {
            f"{layer_name}.{weight_name}": weight
            for layer_name, layer in self.model.named_modules()
            # A subclass may do more with its weights than multiply by them.
            if type(layer) in (nn.Linear, torch_geometric.nn.Linear)
            for weight_name, weight in layer.named_parameters()
        }

    def _losses(self, logits: Tensor, batch: VQABatch) -> Tensor:
        assert batch.target is not None
        target = batch.target
        if self.smoothing:
            target = target.lerp(target.mean(dim=1, keepdim=True), self.smoothing)
        losses = self.model.losses(logits, target)
        if losses.shape != (batch.num_questions,):
            place = f"{type(self.model).__name__}.losses"
            raise InputError(
                place, f"returned shape {list(losses.shape)}", "Return a loss for each question."
            )
        return losses


class _CastTogether(torch.autograd.Function):
    """Casts many weights in one kernel launch, and casts their gradients back in another.

    Autocast would take two launches for each weight.
    """

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.weight_dtype = weights[0].dtype
        return tuple(_converted(weights, dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        present = [gradient for gradient in gradients if gradient is not None]  # An unused weight has none.
        converted = iter(_converted(present, ctx.weight_dtype))
        weight_gradients = [None if gradient is None else next(converted) for gradient in gradients]
        return None, *weight_gradients


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return copies


class LearnedMixin(nn.Module):
    """The learned mixin of Clark, Yatskar and Zettlemoyer (EMNLP 2019), which only training uses.

    The kind of a question often gives its answer away. The mixin adds that prior to the logits, so that the
    model need not learn it. `exclusive` says that the answers compete in a softmax, and do not each have a
    sigmoid.
    """

    def __init__(self, width: int, exclusive: bool) -> None:
        super().__init__()
        self.exclusive = exclusive
        self.trust = nn.Linear(width, 1)
        self.smoothing = nn.Parameter(torch.tensor(FIRST_SMOOTHING_LOGIT))

    def forward(self, hidden: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Return the bias to add to the logits, `[Q, answers]`, and the entropy of that bias, `[Q]`.

        `hidden` is the classifier's input, `[Q, width]`. `prior` holds probabilities, `[Q, answers]`.
        """
        trust = functional.softplus(self.trust(hidden).float())
        floor = self.smoothing.sigmoid()  # Added to each probability, so that no logarithm is infinite.
        if self.exclusive:
            bias = trust * (prior + floor).log()
            entropy = -(bias.softmax(dim=1) * bias.log_softmax(dim=1)).sum(dim=1)
        else:
            bias = trust * ((prior + floor).log() - (1 - prior + floor).log())
            # The entropy of each answer's sigmoid, averaged over the answers.
            entropy = (functional.softplus(bias) - bias * bias.sigmoid()).mean(dim=1)
        return bias, entropy


class DebiasedObjective(Objective):
    """The loss of the model and its `LearnedMixin` together.

    `penalty` weighs the entropy of the mixin's bias. Without it, the mixin could learn to ignore the priors.
    """

    priors: Tensor  # [kinds, answers]

    def __init__(self, model: VQAModel, table: QuestionTable, vocabulary: Vocabulary, penalty: float) -> None:
        super().__init__(model)
        self._penalty = penalty
        self._kind_of_row = question_kinds(table)
        self.register_buffer("priors", torch.from_numpy(answer_priors(table, vocabulary, self._kind_of_row)))

    def _answer_losses(self, batch: VQABatch, rows: np.ndarray) -> Tensor:
        model: Any = self.model
        classifier_inputs: list[Tensor] = []
        last_inputs: list[Tensor] = []  # for each group in which the model takes the batch
        batch = model.prepare_batch(batch)
        with (
            model.classifier.register_forward_pre_hook(lambda _, inputs: classifier_inputs.append(inputs[0])),
            model.register_forward_hook(lambda *_: last_inputs.append(classifier_inputs[-1])),
        ):
            logits = self._logits(batch)
        groups = groups_of(model, batch)
        hidden = in_batch_order(last_inputs, groups) if groups else last_inputs[-1]
        # `resize` repeats the kinds to cover any blank questions, whose losses are ignored.
        kinds = np.resize(self._kind_of_row[rows], batch.num_questions)
        priors = self.priors[to_device(kinds, logits.device)]
        bias, entropy = model.mixin(hidden, priors)
        return self._losses(logits + as_wide(bias, logits), batch) + self._penalty * entropy


def question_kinds(table: QuestionTable) -> np.ndarray:
    """The number of each question's kind, `[questions]`.

    A kind is the question's type where the data gives one, and otherwise its first two words. All kinds
    beyond the `MOST_KINDS` most frequent share one number.
    """
    words, starts, counts = table.words
    first_words = words[starts]
    second_words = words[np.where(counts > 1, starts + 1, starts)]  # A single word stands for both.
    openings = zip(first_words.tolist(), second_words.tolist(), strict=True)
    types = table.question_types.tolist()
    kinds = [question_type or opening for question_type, opening in zip(types, openings, strict=True)]
    frequent = [kind for kind, _ in Counter(kinds).most_common(MOST_KINDS)]
    number_of_kind = {kind: number for number, kind in enumerate(frequent)}
    number_of_rare = len(frequent)
    return np.array([number_of_kind.get(kind, number_of_rare) for kind in kinds])


def answer_priors(table: QuestionTable, vocabulary: Vocabulary, kind_of_row: np.ndarray) -> np.ndarray:
    """Each kind's mean target: `[kinds, answers]`."""
    answers, scores = soft_targets(table, vocabulary)
    questions_per_kind = np.bincount(kind_of_row)
    totals = np.zeros((len(questions_per_kind), len(vocabulary.answers)))
    np.add.at(totals, (kind_of_row[answers.row_of_value()], answers.values), scores)
    return (totals / questions_per_kind[:, None]).astype(np.float32)
