"""Weighs the graph's clues against the joint encoder's answers, by the kind of question."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Plan

from .columns import Columns
from .naming import NameClues, Names
from .reasoner import DIRECTIONS, Reasoning
from .trees import Trees
from .verdict import Verdicts, with_odds

HIDDEN = 16
MOST_LOGIT = 6  # No clue counts for more than this.
# Below this logit of being there, a thing that a question takes for granted is absent. It is low, since
# people seldom ask about what is not there, and the detector often misses what is.
NOT_FOUND = -5.0
ODDS_IF_NOT_FOUND = -0.2  # the log of the odds of a claim about such a thing, at most
FIRST_OFFER_BONUS = 4.0  # for an answer that the question offers


class Situation(NamedTuple):
    """What decides how far to trust each clue. Each is `[Q]`, and about -1 to 1."""

    has_name: Tensor
    is_definite: Tensor
    is_partial: Tensor
    has_options: Tensor
    has_attributes: Tensor
    sideways: Tensor  # It names a direction on that axis.
    upwards: Tensor
    by_boxes: Tensor  # Its subject has another link that boxes can check, or a superlative.
    by_verb: Tensor  # It has a link that they cannot check.
    is_tested: Tensor
    subject_found: Tensor
    others_found: Tensor  # the phrase that was found worst, or 0 if there are no others
    joint_is_sure: Tensor


class ClaimClues(NamedTuple):
    """Each is `[Q]`, and speaks for the claim if it is above 0."""

    joint: Tensor
    exists: Tensor
    subject_found: Tensor
    others_found: Tensor
    bias: Tensor


class Judgement(NamedTuple):
    logits: Tensor  # [Q, A], before the verdicts
    verdicts: Verdicts
    name_votes: Tensor | None  # [B, C]: what the graph added to each of `Names`


class _Trust(nn.Module):
    """Weights that start at `first`, and that the situation adjusts."""

    def __init__(self, first: list[float]) -> None:
        super().__init__()
        self._first = first
        self.usual = nn.Parameter(torch.tensor(first))
        last = nn.Linear(HIDDEN, len(first), bias=False)
        self.change = nn.Sequential(nn.Linear(len(Situation._fields), HIDDEN), nn.Tanh(), last)
        nn.init.zeros_(last.weight)

    def forward(self, situation: Tensor) -> Tensor:
        return self.usual + self.change(situation)

    @torch.no_grad()
    def hold_back(self, share: float) -> None:
        """Keeps this share of what it has learned."""
        self.usual.copy_(self.usual.new_tensor(self._first).lerp(self.usual, share))
        self.change.get_parameter("2.weight").mul_(share)


class Arbiter(nn.Module):
    """It starts out with the joint encoder's answers."""

    def __init__(self) -> None:
        super().__init__()
        self.claims = _Trust([1.0, *[0.0] * (len(ClaimClues._fields) - 1)])
        self.counts = _Trust([1.0, 0.0])  # the joint encoder, and nearness to the graph's count
        self.names = _Trust([1.0, *[0.0] * len(NameClues._fields)])
        self.direction = _Trust([0.0])  # the log of a factor on the graph's odds
        self.offer_bonus = nn.Parameter(torch.tensor(FIRST_OFFER_BONUS))

    def forward(
        self, joint: Tensor, trees: Trees, columns: Columns, reasoning: Reasoning, names: Names | None
    ) -> Judgement:
        """`joint` `[Q, A]` has the joint encoder's log chances."""
        situation = _situation(joint, trees, reasoning)
        stacked = torch.stack(situation, dim=1)
        logits = self._with_claims(joint, trees, columns, reasoning, situation, stacked)
        logits = self._with_counts(logits, trees, columns, reasoning, stacked)
        name_votes = None
        if names:
            of_joint, of_clues = self.names(stacked[names.questions]).split([1, len(names.clues)], dim=1)
            votes = (torch.stack(names.clues, dim=2) @ of_clues[..., None])[..., 0]
            logits = names.voted(
                logits, votes + (of_joint - 1) * joint[names.questions[:, None], names.columns]
            )
            name_votes = votes + self.offer_bonus * names.clues.is_offered
        is_offered = np.zeros(joint.shape, np.float32)
        for row, plan, own in zip(is_offered, trees.plans, columns.options, strict=True):
            row[columns.numbers if plan.kind == "count" else own] = 1
        logits = logits + self.offer_bonus * torch.from_numpy(is_offered).to(logits)
        return Judgement(logits, self._verdicts(trees, columns, reasoning, stacked), name_votes)

    def _with_claims(
        self,
        joint: Tensor,
        trees: Trees,
        columns: Columns,
        reasoning: Reasoning,
        situation: Situation,
        stacked: Tensor,
    ) -> Tensor:
        claims = _rows_where(trees, asks_if_it_exists, joint)
        pairs = _pairs(trees, columns, claims)
        for_it, against = joint[claims[:, None], pairs].T
        clues = ClaimClues(
            joint=(for_it - against).clamp(-MOST_LOGIT, MOST_LOGIT),
            exists=existence(reasoning)[claims] / 2,
            subject_found=situation.subject_found[claims],
            others_found=situation.others_found[claims],
            bias=torch.ones_like(against),
        )
        return with_odds(
            joint, claims, pairs, (torch.stack(clues, dim=1) * self.claims(stacked[claims])).sum(dim=1)
        )

    def _with_counts(
        self, logits: Tensor, trees: Trees, columns: Columns, reasoning: Reasoning, stacked: Tensor
    ) -> Tensor:
        """The numbers keep the chance that they have together."""
        counts = _rows_where(trees, lambda plan: plan.kind == "count", logits)
        places = counts[:, None], counts.new_tensor(columns.numbers)
        numbers = torch.arange(len(columns.numbers), device=logits.device).to(logits)
        misses = (numbers.log1p() - count_of(reasoning)[counts, None].log1p()).abs()
        of_joint, of_graph = self.counts(stacked[counts]).split(1, dim=1)
        shares = (of_joint * logits[places] - MOST_LOGIT * of_graph * misses).log_softmax(dim=1)
        return logits.index_put(places, logits[places].logsumexp(dim=1, keepdim=True) + shares)

    def _verdicts(self, trees: Trees, columns: Columns, reasoning: Reasoning, stacked: Tensor) -> Verdicts:
        is_claim, is_side = (
            reasoning.is_tested.new_tensor([plan.kind == kind for plan in trees.plans])
            for kind in ("claim", "side")
        )
        (questions,) = ((is_claim | is_side) & (reasoning.axis >= 0)).nonzero(as_tuple=True)
        presence = least_presence(trees, reasoning)
        # A box that the detector doubts may lie clearly to one side, and still be the wrong thing.
        odds = reasoning.direction * self.direction(stacked)[:, 0].exp() * (presence / 2).sigmoid()
        # With a chair on each side of the table, "Is there a chair left of it?" and its opposite both hold.
        odds = torch.where(reasoning.is_tested, odds, odds.maximum(existence(reasoning)))
        needs_its_things = is_claim & reasoning.is_tested
        odds = torch.where(needs_its_things, odds.minimum(presence - NOT_FOUND), odds)
        # The detector may have missed the thing. So the answer is no, but only the joint encoder can be sure.
        is_missing = needs_its_things & (presence < NOT_FOUND)
        odds = odds.masked_fill(is_missing, ODDS_IF_NOT_FOUND)
        is_veto = is_missing | ~is_claim.new_tensor(list(map(asks_how_it_lies, trees.plans)))
        pairs = _pairs(trees, columns, questions)
        return Verdicts(questions, reasoning.axis[questions], pairs, odds[questions], is_veto[questions])


def existence(reasoning: Reasoning) -> Tensor:
    """`[Q]`: the logit that some detection is all that the question says of its subject."""
    log_chance = reasoning.members.amax(dim=1).clamp(
        -MOST_LOGIT, functional.logsigmoid(torch.tensor(float(MOST_LOGIT))).item()
    )
    return log_chance - (-log_chance.expm1()).log()


def least_presence(trees: Trees, reasoning: Reasoning) -> Tensor:
    """`[Q]`: the logit of being there, of the question's thing that was found worst."""
    count = len(trees.plans)
    needed = [edge.sender for edge in trees.edges if not edge.link.may_be_scene]
    questions = reasoning.axis.new_tensor([trees.questions[sender] for sender in needed])
    return reasoning.presence[:count].scatter_reduce(0, questions, reasoning.presence[needed], "amin")


def count_of(reasoning: Reasoning) -> Tensor:
    """`[Q]`: the expected number of such detections."""
    return reasoning.members.exp().sum(dim=1)


def answers_of(plan: Plan) -> tuple[str, ...]:
    """For a claim or a side: the answer if things are as the subject says, and the other answer."""
    return plan.options if plan.kind == "side" else ("no", "yes") if plan.is_denied else ("yes", "no")


def _pairs(trees: Trees, columns: Columns, questions: Tensor) -> Tensor:
    """`[B, 2]`: the columns of `answers_of`."""
    answers = (answers_of(trees.plans[question]) for question in questions.tolist())
    return questions.new_tensor([columns.columns_of(own).tolist() for own in answers]).view(-1, 2)


def asks_if_it_exists(plan: Plan) -> bool:
    """ "Is there a dog?", and "Is the dog left of a table?"."""
    tests_a_link = any(
        link.order and link.order.is_tested and not link.is_given for link in plan.subject.links
    )
    return plan.kind == "claim" and not plan.is_partial and (tests_a_link or not plan.is_definite)


def asks_how_it_lies(plan: Plan) -> bool:
    """Whether boxes alone settle it: "Is the dog left of the table?", or "Which side is it on?"."""
    orders = (*plan.subject.areas, *(link.order for link in plan.subject.links))
    is_tested = any(order and order.is_tested for order in orders)
    return is_tested and (plan.kind == "side" or not (plan.is_partial or asks_if_it_exists(plan)))


def _rows_where(trees: Trees, holds: Callable[[Plan], bool], like: Tensor) -> Tensor:
    return like.new_tensor([row for row, plan in enumerate(trees.plans) if holds(plan)], dtype=torch.long)


def _situation(joint: Tensor, trees: Trees, reasoning: Reasoning) -> Situation:
    def flags(values: list[object]) -> Tensor:
        return joint.new_tensor(list(map(bool, values)))

    def has_link(plan: Plan, by_verb: bool) -> bool:
        links = (link for link in plan.subject.links if not (link.order and link.order.axis in DIRECTIONS))
        return any((link.relation == "other") == by_verb for link in links)

    plans, count = trees.plans, len(trees.plans)
    found = (reasoning.presence / MOST_LOGIT).tanh()
    senders = joint.new_tensor(trees.questions[count:], dtype=torch.long)
    return Situation(
        has_name=flags([plan.subject.names for plan in plans]),
        is_definite=flags([plan.is_definite for plan in plans]),
        is_partial=flags([plan.is_partial for plan in plans]),
        has_options=flags([plan.options and plan.kind == "name" for plan in plans]),
        has_attributes=flags([plan.subject.attributes for plan in plans]),
        sideways=(reasoning.axis == 0).to(joint),
        upwards=(reasoning.axis == 1).to(joint),
        by_boxes=flags([has_link(plan, by_verb=False) or plan.subject.superlatives for plan in plans]),
        by_verb=flags([has_link(plan, by_verb=True) for plan in plans]),
        is_tested=reasoning.is_tested.to(joint),
        subject_found=found[:count],
        others_found=joint.new_zeros(count).scatter_reduce(
            0, senders, found[count:], "amin", include_self=False
        ),
        joint_is_sure=2 * joint.softmax(dim=1).amax(dim=1) - 1,
    )
