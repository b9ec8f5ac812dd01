"""Runs a model on a batch's questions in groups, and joins the results as if it had taken them at once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data import size_groups
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.size_groups import Group
from dcgcn_pyg.data.subsets import take_questions
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.losses import collect_losses, record_loss, wrong_shape
from dcgcn_pyg.models.remarks import Remark, collect_remarks, is_asking, record_remark
from dcgcn_pyg.nn.layout import to_device

IMPOSSIBLE = -1e4  # the logit of an answer that only other groups' scenes allow


class _Output(NamedTuple):
    logits: Tensor
    losses: dict[str, Tensor]
    remarks: list[Remark]


def forward_in_groups(
    forward: Callable[[VQABatch], Tensor],
    more_answers: Callable[[VQABatch], list[str]],
    batch: VQABatch,
    groups: Sequence[Group],
) -> Tensor:
    """The whole batch's logits. Losses and remarks are recorded for the whole batch too."""
    keeps_remarks = is_asking()

    def run(part: VQABatch, _on_device: Tensor) -> _Output:
        """`checkpoint` restores the random numbers of the devices that its tensor arguments are on."""
        with ExitStack() as stack:
            losses = stack.enter_context(collect_losses())
            remarks = stack.enter_context(collect_remarks()) if keeps_remarks else []
            return _Output(forward(part), losses, remarks)

    # The backward pass needs every group's activations. If they do not fit together, it computes them again.
    total_bytes = sum(group.padded_bytes for group in groups)
    recomputes = torch.is_grad_enabled() and total_bytes > size_groups.MOST_BYTES
    columns = _MoreColumns(more_answers(batch))
    outputs = []
    for group in groups:
        part = take_questions(batch, group.places)
        if recomputes and group is not groups[-1]:  # The backward pass starts with the last, and frees it.
            output = checkpoint(run, part, part.tokens, use_reentrant=False)
        else:
            output = run(part, part.tokens)
        outputs.append(output._replace(logits=columns.widened(output.logits, more_answers(part))))

    _record_losses(outputs, groups)
    for output, group in zip(outputs, groups, strict=True):
        for question, text in output.remarks:
            record_remark(int(group.places[question]), text)
    return in_batch_order([output.logits for output in outputs], groups)


def in_batch_order(by_group: Sequence[Tensor], groups: Sequence[Group]) -> Tensor:
    """Joins a tensor `[its questions, ...]` for each group into one `[questions, ...]`."""
    order = np.concatenate([group.places for group in groups]).argsort()
    return torch.cat(list(by_group)).index_select(0, to_device(order, by_group[0].device))


class _MoreColumns:
    """The columns of a whole batch's `more_answers`."""

    def __init__(self, answers: list[str]) -> None:
        self._by_spelling = {answer: column for column, answer in enumerate(answers)}
        self._by_form = Vocabulary([], answers)

    def widened(self, logits: Tensor, own_answers: list[str]) -> Tensor:
        """A group's logits, whose last columns are `own_answers`, with the batch's columns in their place."""
        listed, own = logits.tensor_split([logits.size(1) - len(own_answers)], dim=1)
        columns = np.array([self._column(answer) for answer in own_answers], np.int64)
        more = logits.new_full((len(logits), len(self._by_form.answers)), IMPOSSIBLE)
        return torch.cat([listed, more.index_copy(1, to_device(columns, logits.device), own)], dim=1)

    def _column(self, answer: str) -> int:
        """The batch may spell an answer as another group's scene does."""
        column = self._by_spelling[answer] if answer in self._by_spelling else self._by_form.answer_id(answer)
        if column < 0:
            problem = f"gives {answer!r} for some questions, but not for their whole batch"
            raise InputError("more_answers", problem, "Give every answer that any of its questions allows.")
        return column


def _record_losses(outputs: Sequence[_Output], groups: Sequence[Group]) -> None:
    """A loss that is one number counts for each of its group's questions, so the batch gets their mean."""
    examples = {name: value for output in outputs for name, value in output.losses.items()}
    for name, example in examples.items():
        by_group = []
        for output, group in zip(outputs, groups, strict=True):
            count = len(group.places)
            value = output.losses.get(name, example.new_zeros(()))
            if value.dim() and len(value) != count:
                raise wrong_shape(name, value, f" for {count} questions")
            by_group.append(value.expand(count))
        by_question = in_batch_order(by_group, groups)
        record_loss(name, by_question if example.dim() else by_question.mean())
