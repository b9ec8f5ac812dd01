"""Both advisers as one module: from a batch to their advice."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_pyg import Encoders, Plan, Planner, Vocabulary, VQABatch, is_asking, record_remark

from .arbiter import NOT_FOUND, Arbiter
from .columns import Columns
from .joint import joint_log_chances
from .naming import Names, asking_for_names, in_everyday_names, names_of, own_names
from .reasoner import Reasoner, Reasoning
from .soft_scene import NEVER, Detections, Detector, SoftScene
from .trees import Trees
from .verdict import Verdicts

BUILTIN = "builtin:photos"


class Graph(NamedTuple):
    """What the graph worked out."""

    trees: Trees
    detections: Detections
    reasoning: Reasoning
    names: Names | None
    name_votes: Tensor | None  # [B, C]
    verdicts: Verdicts


class Counsel(NamedTuple):
    """What the advisers say about a batch."""

    columns: Columns
    joint: Tensor  # [Q, A]: the log of the chance that the joint encoder gives an answer
    logits: Tensor  # [Q, A]: the same for both advisers together, before the graph's verdicts
    is_possible: Tensor  # [Q, A]: it is listed, or an adviser has it for this question
    graph: Graph | None  # None without a detector

    def decided(self, logits: Tensor) -> Tensor:
        """The log chances `[Q, A]` of these logits, after the graph's verdicts."""
        return (self.graph.verdicts.applied(logits) if self.graph else logits).log_softmax(dim=1)


class Advisers(nn.Module):
    def __init__(self, encoders: Encoders, uses_graph: bool = True) -> None:
        super().__init__()
        self.planner = Planner(encoders.detector_names)
        self.scene = SoftScene()
        self.reasoner = Reasoner()
        self.arbiter = Arbiter()
        self.detector = Detector(encoders, self.planner) if encoders.detector and uses_graph else None
        self.vocabulary = Vocabulary([], [])  # Its answers get the first columns.
        self._settings = encoders, uses_graph
        self.register_load_state_dict_post_hook(_forget_fingerprint)

    @cached_property
    def fingerprint(self) -> Hashable:
        """Frozen advisers with the same fingerprint give the same counsel."""
        weights = (each.cpu().float().numpy().tobytes() for each in self.state_dict().values())
        return self._settings, hash(b"".join(weights))

    def take_weights(self, weights: Mapping[str, Tensor]) -> None:
        """From those of a whole model that has advisers."""
        self.load_state_dict({name: weights[f"advisers.{name}"] for name in self.state_dict()})

    def columns(self, batch: VQABatch, plans: Sequence[Plan]) -> Columns:
        assert batch.grounding is not None
        names = self.detector.names if self.detector else ()
        return Columns(self.vocabulary, names, plans, batch.grounding.answers)

    def forward(self, batch: VQABatch) -> Counsel:
        # Sums of log chances need float32, and these matrices are too small to gain from less.
        with torch.autocast(batch.tokens.device.type, enabled=False):
            trees = Trees.of(self.planner(batch))
            columns = self.columns(batch, trees.plans)
            assert batch.grounding is not None
            joint = batch.to_tensor(joint_log_chances(batch.grounding.answers, columns)).to(batch.boxes.dtype)
            is_possible = batch.to_tensor(_possible(trees, columns))
            joint = joint.masked_fill(~is_possible, NEVER)
            if not self.detector:
                return Counsel(columns, joint, joint.log_softmax(dim=1), is_possible, None)

            self.detector.prepare(
                trees,
                [
                    columns.texts[column]
                    for row in asking_for_names(trees)
                    for column in own_names(columns, row)
                ],
            )
            detections = self.detector.detections(batch)
            reasoning = self.reasoner(trees, detections, self.scene(trees, detections, self.detector))
            names = names_of(trees, columns, detections, reasoning, self.detector)
            renamed = in_everyday_names(joint, trees, columns, self.detector)
            logits, verdicts, name_votes = self.arbiter(renamed, trees, columns, reasoning, names)
            if is_asking():
                _remark_on_absent(trees, reasoning)
            logits = logits.masked_fill(~is_possible, NEVER).log_softmax(dim=1)
            return Counsel(
                columns,
                joint,
                logits,
                is_possible,
                Graph(trees, detections, reasoning, names, name_votes, verdicts),
            )


def _forget_fingerprint(advisers: nn.Module, _: object) -> None:
    vars(advisers).pop("fingerprint", None)


def _possible(trees: Trees, columns: Columns) -> np.ndarray:
    """`[Q, A]`. No question may get an answer that only another question of its batch brought."""
    by_kind = {"name": columns.names, "count": columns.numbers}
    is_possible = np.zeros((len(trees.plans), len(columns.texts)), bool)
    is_possible[:, : columns.num_listed] = True
    is_possible[:, columns.fixed_words] = True
    for row, plan, joint, options in zip(
        is_possible, trees.plans, columns.joint, columns.options, strict=True
    ):
        row[np.concatenate([joint, options, by_kind.get(plan.kind, options)])] = True
    return is_possible


def _remark_on_absent(trees: Trees, reasoning: Reasoning) -> None:
    """Only where the question takes the thing for granted, and the graph needs it."""
    is_needed = [plan.is_definite for plan in trees.plans] + [
        not edge.link.may_be_scene for edge in trees.edges
    ]
    for phrase, question, needed, presence in zip(
        trees.phrases, trees.questions, is_needed, reasoning.presence.tolist(), strict=True
    ):
        uses_graph = trees.plans[question].kind != "other"
        if needed and uses_graph and phrase.names and presence < NOT_FOUND:
            record_remark(question, f'the detector finds no "{" or ".join(phrase.names)}" in the photo')
