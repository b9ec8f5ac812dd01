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
from .checks import Picked
from .finding import members, with_superlative
from .fixed_answers import FixedWords, Forms
from .gates import Roles
from .parse import Parse
from .readout import DECISION_BOUND, EVIDENCE_SCALE, Answers, Decisions, Found, Readout, Ways
from .scenes import Scenes
from .tokens import QuestionTokens

# No set depends on which of two objects fits slightly better. A single object does.
FIRST_SHARPNESS = 10
FIRST_LABEL_SHARPNESS = 1.5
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
    def __init__(self, hidden: int, feature_width: int, num_answers: int, dropout: float) -> None:
        super().__init__(hidden, feature_width, num_answers, dropout, counts=True)
        self.decide_more = nn.Linear(2 * hidden, len(Forms._fields) + len(SetChecks._fields))
        nn.init.constant_(self.sharpness, FIRST_SHARPNESS)
        nn.init.constant_(self.label_sharpness, FIRST_LABEL_SHARPNESS)
        nn.init.zeros_(self.polarity)
        # `members` and `fixed_answers` take the place of these.
        for weight in (self.set_slope, self.set_bias, self.count_sharpness):
            weight.requires_grad_(False)

    def plan(self, tokens: QuestionTokens, parse: Parse) -> Plan:
        roles, question, decisions = self._decide(tokens, parse)
        forms, weights = self.decide_more(question).split([len(Forms._fields), len(SetChecks._fields)], dim=1)
        return Plan(roles, question, decisions, forms, DECISION_BOUND * (weights / DECISION_BOUND).tanh())

    def forward(
        self, found: Found, scenes: Scenes, tokens: QuestionTokens, parse: Parse, classifier: nn.Module
    ) -> Answers:
        assert parse.operations is not None
        assert found.numbers is not None
        roles, question, decisions, form_logits, set_check_weights = self.plan(tokens, parse)
        fit = with_superlative(found.fit + scenes.padding, found.conditions.leads)
        in_set = members(fit) * (1 - parse.operations.is_number[:, None])
        picked = self._objects_of_roles((self.sharpness * fit).softmax(dim=1), in_set, roles)

        # A label is of the asked category or not. How clearly it is must not decide between two that are.
        label_scores, _ = found.categories.scores_for(roles.category, scenes)
        by_category = functional.logsigmoid(label_scores - THRESHOLD)
        numbers = found.numbers * parse.operations.is_number
        counts = checks.count(picked, scenes, label_scores, ((roles.more - roles.fewer) * numbers).sum(dim=1))
        counts = counts._replace(distinct_labels=_distinct_labels(picked.either, label_scores, scenes))
        no_predicate = torch.zeros_like(counts.objects)  # `SetChecks` take its place.
        weighted = torch.cat(
            [
                decisions.check_weights * checks.check(picked, counts, no_predicate, scenes, label_scores),
                set_check_weights * torch.stack(_check_sets(picked), dim=1),
            ],
            dim=1,
        )
        subject = self._describe(picked.subject, found, scenes)
        listed = classifier(question * (1 + subject)) + EVIDENCE_SCALE * weighted.sum(1, True) * self.polarity
        labels = pointing.label_of_subject(
            picked.subject, by_category, found.means_label, self.label_sharpness, scenes, tokens, parse
        )
        relations = pointing.relation_between(picked, decisions.forwards.sigmoid(), 0, scenes)
        by_count = fixed_answers.numbers_near(torch.stack(counts.choices(), dim=1), scenes)
        counted = (decisions.counts.softmax(dim=1)[:, None] @ by_count)[:, 0]

        forms = Forms(*form_logits.softmax(dim=1).split(1, dim=1))
        ways = Ways(*(forms.by_ways * decisions.ways.softmax(dim=1)).split(1, dim=1))
        by_label = ways.label + ways.offered  # Options are conditions here, so they need no way of their own.
        by_side = 1 - forms.by_ways - forms.unanswerable

        # If something that the question takes for granted is absent, a claim is false and a count is 0.
        is_absent = 1 - in_set.amax(dim=1)
        is_required = parse.operations.is_required * (1 - parse.operations.may_be_scene)
        is_there = (1 - is_required * is_absent).prod(dim=1, keepdim=True)
        words = FixedWords(*(is_there * each for each in fixed_answers.sides(picked, forms, scenes)))
        words = words._replace(
            no=(1 - is_there) * ways.listed, nothing=(1 - is_there) * (by_label + ways.relation + by_side)
        )
        zero = functional.pad(1 - is_there, (0, counted.size(1) - 1))

        # Some label or relation always wins, even where the scene does not give the one that was asked for.
        has_label = checks.label_totals(picked.subject, scenes).gt(1e-3) * is_of_category(label_scores)
        unsupported = (
            by_label * (1 - (labels * has_label).sum(dim=1, keepdim=True))
            + ways.relation * (1 - pointing.are_related(picked, scenes))
            + by_side * ~scenes.has_box.any(dim=1, keepdim=True)
        )
        used = torch.stack([getattr(roles, role) for role in Picked._fields]).amax(dim=0)
        return Answers(
            listed=is_there * ways.listed * listed.softmax(dim=1),
            labels=is_there * by_label * labels * (scenes.labels > 0),
            relations=is_there * ways.relation * relations * (scenes.relations > 0),
            complexity=torch.zeros_like(counts.objects),
            ways=ways._replace(label=by_label + by_side),
            roles=roles,
            picked=picked,
            weighted_checks=weighted,
            fixed=torch.cat([*words, ways.counted * (is_there * counted + zero)], dim=1),
            support=(1 - is_there * unsupported).clamp(min=0)[:, 0] * _sureness_of_sets(fit, used),
            used_phrases=used,
        )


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
