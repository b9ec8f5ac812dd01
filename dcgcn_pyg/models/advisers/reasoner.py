"""Finds the objects of each question's phrases, by passing messages along its links.

An *assignment* gives each phrase a detection. Its weight is the product of how well each detection shows its
phrase, and how well each pair lies as its link says. Messages from the leaves of a tree to its subject sum
those weights over all assignments.

The same is done for the question's *opposite*, which has "right" for "left" and "below" for "above". The
ratio of the two sums says which way things lie. So a question and its opposite can never both win, and a
mirrored photo swaps them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Order

from . import geometry
from .geometry import AXES, Pair
from .soft_scene import NEVER, Detections, Matches
from .trees import Trees

DIRECTIONS = ("x", "y")  # the axes that a question's opposite turns around
RELATIONS = (*AXES, "on", "carries", "inside", "contains", "near", "anywhere", "other")
FIRST_STEEPNESS = 40.0  # A centre that is 5% of the photo to one side is then there with a chance of 88%.
FIRST_SUPERLATIVE = 15.0
LEAST_TRUTH = 0.02  # A relation that seems to fail may still hold, since boxes are rough.
# Before it is taught, every relation prefers two distinct boxes that are close.
_FIRST_CLOSENESS = Pair(2, -2, -1, -1, 0, 0, 0, 0, iou=-4, larger=0, lower=0, stands_lower=0)
_FIRST_BY_RELATION = {
    "x": {"same_row": 1},
    "y": {"same_column": 2},
    "on": {"same_column": 2, "lower": -1, "larger": -1},
    "carries": {"same_column": 2, "lower": 1, "larger": 1},
    "inside": {"covered": 4},
    "contains": {"covering": 4},
}
_FIRST_BIAS = -2.0


class Reasoning(NamedTuple):
    """An axis of length 2 is for the question as it was asked, and then for its opposite."""

    totals: Tensor  # [2, P, N]: the log of the weight of a phrase's subtree, if the phrase has this detection
    pair_scores: Tensor  # [2, K, N, N]: the log of how well a receiver's detection lies to a sender's
    where: Tensor  # [Q, N]: the log of how well a detection lies as the subject should, whatever it is
    members: Tensor  # [Q, N]: the log of the chance that it is such an object
    presence: Tensor  # [P]: the logit that the photo has an object of the phrase's name
    direction: Tensor  # [Q]: the log of the odds of the question against its opposite
    axis: Tensor  # [Q]: the place in `DIRECTIONS` of what its opposite turns around, or -1
    is_tested: Tensor  # [Q]: it asks about that direction, and does not take it for granted

    @property
    def subject(self) -> Tensor:
        """`[Q, N]`: the log of the chance that a detection is the subject, whichever way it lies."""
        both = self.totals[:, : len(self.where)]
        return torch.where(self.is_tested[:, None], both.logsumexp(dim=0), both[0]).log_softmax(dim=1)


class _Orders(NamedTuple):
    """Directions as numbers. An axis of length 2 is for the question and its opposite."""

    areas: np.ndarray  # [2, P, AXES]: a sign, or 0
    superlatives: np.ndarray  # [2, P, AXES]
    links: np.ndarray  # [2, K, AXES]
    axis: np.ndarray  # [Q]
    is_tested: np.ndarray  # [Q]


class Reasoner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first = [
            [
                value + _FIRST_BY_RELATION.get(relation, {}).get(name, 0)
                for name, value in _FIRST_CLOSENESS._asdict().items()
            ]
            for relation in RELATIONS
        ]
        self.closeness = nn.Parameter(torch.tensor(first, dtype=torch.float32))
        self.closeness_bias = nn.Parameter(torch.full((len(RELATIONS),), _FIRST_BIAS))
        # Both are logs, and multiply their first values.
        self.steepness = nn.Parameter(torch.zeros(len(AXES)))
        self.superlative = nn.Parameter(torch.zeros(()))
        self.if_absent = nn.Parameter(torch.tensor(-3.0))  # the message of a sender that the photo lacks

    def forward(self, trees: Trees, detections: Detections, matches: Matches) -> Reasoning:
        def to_device(values: object) -> Tensor:
            return torch.as_tensor(np.array(values), device=matches.scores.device)

        orders = _orders(trees)
        num_questions = len(trees.plans)
        questions = to_device(trees.questions)
        areas, superlatives, links = (to_device(each).to(matches.scores) for each in orders[:3])
        coordinates = geometry.coordinates(detections.boxes)[questions]
        steepness = FIRST_STEEPNESS * self.steepness.exp()

        in_area = (_log_truth(steepness * coordinates * areas[:, :, None]) * areas.abs()[:, :, None]).sum(
            dim=3
        )
        leads = (
            FIRST_SUPERLATIVE * self.superlative.exp() * (coordinates * superlatives[:, :, None]).sum(dim=3)
        )
        where = in_area + leads
        members = functional.logsigmoid(matches.members) + in_area[0]
        presence = matches.members.amax(dim=1)

        receivers, senders, depths = (
            to_device([(edge.receiver, edge.sender, edge.depth) for edge in trees.edges]).view(-1, 3).long().T
        )
        along_axes = (steepness * coordinates[receivers] * links[:, :, None]).sum(dim=3)
        truth = (
            _log_truth(along_axes[..., None] - along_axes[:, :, None])
            * links.abs().sum(dim=2)[..., None, None]
        )
        closeness = self._log_closeness(trees, detections.boxes[questions[receivers]])
        is_itself = NEVER * torch.eye(closeness.size(1), device=closeness.device)
        pair_scores = truth + closeness + is_itself
        at_any_distance = to_device(
            [edge.link.relation in ("order", "anywhere") for edge in trees.edges]
        ).bool()
        holds = torch.where(at_any_distance[:, None, None], truth[0], closeness) + is_itself
        may_be_scene = to_device([edge.link.may_be_scene for edge in trees.edges]).bool()

        # What a sender's own weight adds is the same for every detection, so it is kept apart from `where`.
        offsets = where.new_zeros(where.shape[:2])
        for depth in range(max((edge.depth for edge in trees.edges), default=-1), -1, -1):
            (now,) = (depths == depth).nonzero(as_tuple=True)
            sending, receiving = senders[now], receivers[now]
            sent = matches.scores[sending] + where[:, sending]
            received = (sent.log_softmax(dim=2)[:, :, None] + pair_scores[:, now]).logsumexp(dim=3)
            is_there = presence[sending, None]
            if_absent = functional.logsigmoid(-is_there) + self.if_absent
            where = where.index_add(
                1, receiving, torch.logaddexp(functional.logsigmoid(is_there) + received, if_absent)
            )
            offsets = offsets.index_add(1, receiving, sent.logsumexp(dim=2) + offsets[:, sending])

            is_linked = (members[sending, None] + holds[now]).amax(dim=2)
            is_scene = functional.logsigmoid(-is_there) + NEVER * ~may_be_scene[now, None]
            members = members.index_add(0, receiving, is_linked.maximum(is_scene))

        totals = matches.scores + where
        asked, opposite = totals[:, :num_questions].logsumexp(dim=2) + offsets[:, :num_questions]
        return Reasoning(
            totals=totals,
            pair_scores=pair_scores,
            where=where[0, :num_questions] + detections.padding,
            members=members[:num_questions],
            presence=presence,
            direction=asked - opposite,
            axis=to_device(orders.axis),
            is_tested=to_device(orders.is_tested),
        )

    def _log_closeness(self, trees: Trees, boxes: Tensor) -> Tensor:
        """`[K, N, N]`, from each link's `boxes` `[K, N, 4]`. A relation's opposite has the same."""
        names = [edge.link.order.axis if edge.link.order else edge.link.relation for edge in trees.edges]
        rows = torch.tensor(list(map(RELATIONS.index, names)), dtype=torch.long, device=boxes.device)
        is_vertical = rows[:, None] == RELATIONS.index("y")
        weights = self.closeness[rows] * ~(is_vertical & is_vertical.new_tensor(geometry.SIGNED_BY_HEIGHT))
        described = torch.stack(geometry.pairs(boxes[:, :, None], boxes[:, None]), dim=1)
        logits = (weights[:, None] @ described.flatten(2)).view_as(described[:, 0])
        return functional.logsigmoid(logits + self.closeness_bias[rows, None, None])


def _log_truth(logits: Tensor) -> Tensor:
    return (LEAST_TRUTH + (1 - LEAST_TRUTH) * logits.sigmoid()).log()


def _orders(trees: Trees) -> _Orders:
    """The opposite turns around the directions that the question tests. If it tests none, it turns all."""
    # Each direction with its table, its row there, and its question.
    found: list[tuple[Order, int, int, int]] = []
    for row, (phrase, question) in enumerate(zip(trees.phrases, trees.questions, strict=True)):
        found += [(order, 0, row, question) for order in phrase.areas]
        found += [(order, 1, row, question) for order in phrase.superlatives]
    for row, edge in enumerate(trees.edges):
        if edge.link.order:
            found.append((edge.link.order, 2, row, trees.questions[edge.receiver]))

    is_tested = np.zeros(len(trees.plans), bool)
    is_tested[[question for order, *_, question in found if order.is_tested and order.axis in DIRECTIONS]] = (
        True
    )
    axis = np.full(len(trees.plans), -1)
    sizes = len(trees.phrases), len(trees.phrases), len(trees.edges)
    tables = [np.zeros((2, size, len(AXES)), np.float32) for size in sizes]
    for order, table, row, question in reversed(found):
        is_turned = order.axis in DIRECTIONS and order.is_tested == is_tested[question]
        tables[table][:, row, AXES.index(order.axis)] = order.sign, -order.sign if is_turned else order.sign
        if is_turned:
            axis[question] = DIRECTIONS.index(order.axis)
    areas, superlatives, links = tables
    return _Orders(areas, superlatives, links, axis, is_tested)
