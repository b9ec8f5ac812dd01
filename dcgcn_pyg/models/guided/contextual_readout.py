"""The readout of a `contextual` model.

It adds to `Readout` what sets of objects make possible: counts of any size, comparisons with a number, "all",
sides, and knowing that something is absent or that the scene does not say.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import checks, fixed_answers, pointing
from .categories import THRESHOLD, is_of_category
from .checks import Counts, Picked
from .conditions import fit_for_sets, members
from .finding import STRENGTH_POWER
from .fixed_answers import FixedWords, Forms
from .gates import Roles
from .operations import Operations
from .parse import Parse
from .readout import DECISION_BOUND, EVIDENCE_SCALE, Answers, Decisions, Found, Readout, Ways
from .scenes import Scenes
from .tokens import QuestionTokens

# No set depends on which of two objects fits slightly better. A single object does.
FIRST_SHARPNESS = 10
FIRST_LABEL_SHARPNESS = 1.5
LEAST_SUBJECT_SHARE = 1e-3  # A label of objects with less of the subject's weight is not the subject's.
UNSURE_MEMBER = 0.25  # An object whose fit is this close to the edge of a set may be on either side of it.


class SetChecks(NamedTuple):
    """Further checks on the sets `either` and `other`, from -1 to 1. Each is `[Q]`."""

    overlap: Tensor  # "Is the leftmost cup red?"
    contained: Tensor  # "Are all the cups red?"


class Plan(NamedTuple):
    """How a question is answered, whatever its scene."""

    roles: Roles[Tensor]  # [Q, L] each
    question: Tensor  # [Q, 2 * hidden]
    decisions: Decisions[Tensor]
    form_logits: Tensor  # [Q, Forms]
    set_check_weights: Tensor  # [Q, SetChecks]


class ContextualReadout(Readout):
    """It shares the choice of roles, the checks and the pointing with the readout of a plain model."""

    def __init__(self, hidden: int, feature_width: int, num_answers: int, dropout: float) -> None:
        super().__init__(hidden, feature_width, num_answers, dropout, can_count=True)
        # It gives the logits of `Forms`, and the weights of `SetChecks`.
        self.decide_more = nn.Linear(2 * hidden, len(Forms._fields) + len(SetChecks._fields))
        nn.init.constant_(self.sharpness, FIRST_SHARPNESS)
        nn.init.constant_(self.label_sharpness, FIRST_LABEL_SHARPNESS)
        nn.init.zeros_(self.polarity)
        # `members` and `fixed_answers` take the place of these.
        for weight in (self.set_slope, self.set_bias, self.count_sharpness):
            weight.requires_grad_(False)

    def plan(self, tokens: QuestionTokens, parse: Parse) -> Plan:
        """The teaching of `builtin:scenes` calls this too."""
        roles, question, decisions = self._decide(tokens, parse)
        forms, weights = self.decide_more(question).split([len(Forms._fields), len(SetChecks._fields)], dim=1)
        return Plan(roles, question, decisions, forms, DECISION_BOUND * (weights / DECISION_BOUND).tanh())

    def forward(
        self, found: Found, scenes: Scenes, tokens: QuestionTokens, parse: Parse, classifier: nn.Module
    ) -> Answers:
        operations = parse.operations
        assert operations is not None
        assert found.word_values is not None
        plan = self.plan(tokens, parse)
        roles = plan.roles
        fit = fit_for_sets(found.fit, found.conditions.leads, scenes)
        in_set = members(fit) * (1 - operations.is_number[:, None])
        single = (self.sharpness / STRENGTH_POWER * fit).softmax(dim=1)
        picked = self._objects_of_roles(single, in_set, roles)

        # Each way's answer.
        label_scores, _ = found.categories.scores_for(roles.category, scenes)
        spelled_surplus = ((roles.more - roles.fewer) * found.word_values * operations.is_number).sum(dim=1)
        counts = checks.count(picked, scenes, label_scores, spelled_surplus)
        counts = counts._replace(distinct_labels=_distinct_labels(picked.either, label_scores, scenes))
        weighted = _weighted_checks(plan, picked, counts, label_scores, scenes)
        evidence = weighted.sum(dim=1, keepdim=True)
        subject = self._describe(picked.subject, found, scenes)
        listed = classifier(plan.question * (1 + subject)) + EVIDENCE_SCALE * evidence * self.polarity
        # A label is of the asked category or not. How clearly it is must not decide between two that are.
        by_category = functional.logsigmoid(label_scores - THRESHOLD)
        labels = pointing.label_of_subject(
            picked.subject, by_category, found.means_label, self.label_sharpness, scenes, tokens, parse
        )
        relations = pointing.relation_between(picked, plan.decisions.forwards.sigmoid(), 0, scenes)
        count_choice = plan.decisions.count_choice.softmax(dim=1)
        counted = (
            count_choice[:, None] @ fixed_answers.numbers_near(torch.stack(counts.choices(), 1), scenes)
        )[:, 0]

        # Each way's share. Offered labels are conditions here, so they need no way of their own.
        forms = Forms(*plan.form_logits.softmax(dim=1).split(1, dim=1))
        ways = Ways(*(forms.by_ways * plan.decisions.ways.softmax(dim=1)).split(1, dim=1))
        ways = ways._replace(label=ways.label + ways.offered, offered=torch.zeros_like(ways.offered))
        by_side = 1 - forms.by_ways - forms.unanswerable
        by_side_of = forms.left_or_right_of + forms.above_or_below

        # If something that the question takes for granted is absent, a claim is "no" and a count is 0.
        is_there = _is_all_there(in_set, operations)
        sides = FixedWords(*(is_there * each for each in fixed_answers.sides(picked, forms, scenes)))
        word_answers = sides._replace(
            no=(1 - is_there) * ways.listed, nothing=(1 - is_there) * (ways.label + ways.relation + by_side)
        )
        count_of_zero = functional.pad(1 - is_there, (0, counted.size(1) - 1))

        # Some answer always wins, even where the scene does not give the one that was asked for.
        is_supported = checks.label_totals(picked.subject, scenes).gt(LEAST_SUBJECT_SHARE) * is_of_category(
            label_scores
        )
        subject_has_box, first_has_box, second_has_box = (
            (each * scenes.has_box).sum(dim=1, keepdim=True)
            for each in (picked.subject, picked.first, picked.second)
        )
        unsupported = (
            ways.label * (1 - (labels * is_supported).sum(dim=1, keepdim=True))
            + ways.relation * (1 - pointing.are_related(picked, scenes))
            + (by_side - by_side_of) * (1 - subject_has_box)
            + by_side_of * (1 - first_has_box * second_has_box)
        )
        used = torch.stack([getattr(roles, role) for role in Picked._fields]).amax(dim=0)
        return Answers(
            listed=is_there * ways.listed * listed.softmax(dim=1),
            labels=is_there * ways.label * labels * (scenes.labels > 0),
            relations=is_there * ways.relation * relations * (scenes.relations > 0),
            complexity=torch.zeros_like(counts.objects),
            ways=ways._replace(label=ways.label + by_side),
            roles=roles,
            picked=picked,
            weighted_checks=weighted,
            compares=by_side_of[:, 0] + ways.counted[:, 0] * Counts(*count_choice.unbind(dim=1)).surplus,
            fixed=torch.cat([*word_answers, ways.counted * (is_there * counted + count_of_zero)], dim=1),
            support=(1 - is_there * unsupported).clamp(min=0)[:, 0] * _sureness_of_sets(fit, used),
            used_phrases=used,
        )


def _is_all_there(in_set: Tensor, operations: Operations[Tensor]) -> Tensor:
    """`[Q, 1]`: the chance that every phrase that the question takes for granted has an object."""
    is_absent = 1 - in_set.amax(dim=1)
    is_required = operations.is_required * (1 - operations.may_be_scene)
    return (1 - is_required * is_absent).prod(dim=1, keepdim=True)


def _weighted_checks(
    plan: Plan, picked: Picked[Tensor], counts: Counts, category_scores: Tensor, scenes: Scenes
) -> Tensor:
    """`[Q, checks]`: what each of `checks.check` and of `SetChecks` adds to the evidence for yes."""
    no_predicate = torch.zeros_like(counts.objects)  # `SetChecks` take its place.
    usual = checks.check(picked, counts, no_predicate, scenes, category_scores)
    of_sets = torch.stack(_check_sets(picked), dim=1)
    return torch.cat([plan.decisions.check_weights * usual, plan.set_check_weights * of_sets], dim=1)


def _check_sets(picked: Picked[Tensor]) -> SetChecks:
    return SetChecks(
        overlap=checks.signed((picked.either * picked.other).sum(dim=1)),
        contained=-checks.signed((picked.either * (1 - picked.other)).sum(dim=1)),
    )


def _distinct_labels(objects: Tensor, category_scores: Tensor, scenes: Scenes) -> Tensor:
    """`[Q]`: how many labels of the category the set of `objects` `[Q, N]` has."""
    return (checks.label_totals(objects, scenes).clamp(max=1) * is_of_category(category_scores)).sum(dim=1)


def _sureness_of_sets(fit: Tensor, used: Tensor) -> Tensor:
    """`[Q]`: 1, or down to a half if an object of one of the `used` phrases `[Q, L]` is at the edge of its
    set.
    """
    is_at_edge = members(fit + UNSURE_MEMBER) - members(fit - UNSURE_MEMBER)
    return 1 - (is_at_edge.amax(dim=1) * used).amax(dim=1).detach() / 2
