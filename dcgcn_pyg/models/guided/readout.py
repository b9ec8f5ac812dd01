"""From the objects that the phrases found to an answer.

The readout chooses a word for each role, takes the objects of those words' phrases, works out an answer in
each of five ways, and mixes the five by the kind of question.
"""

from typing import Generic, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import checks, pointing
from .categories import CATEGORY_WIDTH, Categories
from .checks import NUM_CHECKS, Counts, Picked
from .conditions import Conditions, with_superlative
from .gates import Roles, Value
from .parse import Parse
from .scenes import NEVER, Scenes
from .tokens import QuestionTokens

ROLE_SHARPNESS = 1.3  # multiplies the gates `roles`
# What a role's logit gains at the question's end, and loses at its start. This keeps a pair of roles apart.
LATENESS = Roles[float](
    summary=0, subject=0, first=-2, second=2, either=-2, other=2, more=-2, fewer=2, predicate=3, category=0
)
DECISION_BOUND = 4  # No logit of `Decisions` leaves this range, so that an early choice can still change.
COUNT_OBJECTS_START = 2  # The first logit for counting objects. Those of the other `Counts` start at 0.
EVIDENCE_SCALE = 2  # from the weighted checks to the logits of yes and no
CHECK_COST = 0.1  # A check's weight costs this share of what a new phrase costs.
# The optimiser moves all weights at about one speed. `set_bias` and `count_sharpness` move this much faster.
SPEED_UP = 2
NO_NUMBER = -1
BOX_WIDTH = 4
LEAST_CONDITION = 1e-3  # It keeps a log finite.


class Ways(NamedTuple, Generic[Value]):
    """The ways to answer."""

    listed: Value  # from the run's list of answers, which includes yes and no
    counted: Value  # with a number of that list
    label: Value  # with a label of the subject
    relation: Value  # with the relation between two objects
    offered: Value  # with one of the labels that the question offers


class Decisions(NamedTuple, Generic[Value]):
    """Logits `[Q, n]` that depend on the question alone."""

    ways: Value
    count_choice: Value  # which of `Counts` is asked for
    check_weights: Value
    forwards: Value  # for `pointing.relation_between`
    separate_options: Value  # for `pointing.offered_label`


_DECISION_SIZES = Decisions(len(Ways._fields), len(Counts._fields), NUM_CHECKS, 1, 1)


class Found(NamedTuple):
    """What the question's words found in its scene."""

    fit: Tensor  # [Q, N, L]: the log of the chance that the object is one of the word's phrase
    conditions: Conditions
    means_label: Tensor  # [Q, V, L]: the chance that the word means the label
    categories: Categories
    word_values: Tensor | None = None  # [Q, L]: the value of each word's term, in a `contextual` model


class Answers(NamedTuple):
    """`listed`, `labels`, `relations` and `fixed` are the answers' chances. The rest explains them."""

    listed: Tensor  # [Q, answers]
    labels: Tensor  # [Q, V]
    relations: Tensor  # [Q, K]
    complexity: Tensor  # [Q]
    ways: Ways[Tensor]  # [Q, 1] each
    roles: Roles[Tensor]  # [Q, L] each: a distribution over the words
    picked: Picked[Tensor]
    weighted_checks: Tensor  # [Q, checks]
    compares: Tensor  # [Q]: the chance that a side or a count is one of two phrases compared
    # Only a `contextual` model has these. What its chances lack of 1 is the chance that it cannot answer.
    fixed: Tensor | None = None  # [Q, n]: the chances of `fixed_answers.fixed_texts`
    support: Tensor | None = None  # [Q]: from 0 to 1, how far the scene bears the answer out
    used_phrases: Tensor | None = None  # [Q, L]: how far the answer came from each word's phrase


class Readout(nn.Module):
    """The readout of a plain model."""

    lateness: Tensor
    numbers: Tensor  # [answers]: the number that each listed answer is, or NO_NUMBER

    def __init__(
        self, hidden: int, feature_width: int, num_answers: int, dropout: float, can_count: bool
    ) -> None:
        """Without `can_count`, a set is a distribution like any other role. This is for ablations."""
        super().__init__()
        self.can_count = can_count
        self.register_buffer("lateness", torch.tensor(LATENESS, dtype=torch.float32), persistent=False)
        self.register_buffer("numbers", torch.full((num_answers,), float(NO_NUMBER)), persistent=False)
        self.question = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * hidden, 2 * hidden), nn.GELU())
        self.decide = nn.Linear(2 * hidden, sum(_DECISION_SIZES))
        # It reads the subject's features, its box, and its labels' keys.
        self.describe = nn.Linear(feature_width + BOX_WIDTH + CATEGORY_WIDTH, 2 * hidden, bias=False)
        self.polarity = nn.Parameter(0.5 * torch.randn(num_answers))  # of each answer: 1 for yes, -1 for no
        # These two turn a fit into the logit of being in a set.
        self.set_slope = nn.Parameter(torch.tensor(1.0))
        self.set_bias = nn.Parameter(torch.tensor(1.5))
        self.sharpness = nn.Parameter(torch.tensor(1.5))  # multiplies the fits where one object is chosen
        self.count_sharpness = nn.Parameter(torch.tensor(0.0))  # a log
        self.label_sharpness = nn.Parameter(torch.tensor(1.0))
        nn.init.normal_(self.decide.weight, std=0.01)
        nn.init.zeros_(self.decide.bias)
        nn.init.zeros_(self.describe.weight)
        with torch.no_grad():
            Decisions(*self.decide.bias.split(_DECISION_SIZES)).count_choice[0] = COUNT_OBJECTS_START

    def forward(
        self, found: Found, scenes: Scenes, tokens: QuestionTokens, parse: Parse, classifier: nn.Module
    ) -> Answers:
        """`classifier` turns a vector `[Q, 2 * hidden]` into logits for the listed answers."""
        roles, question, decisions = self._decide(tokens, parse)
        in_set = self.set_slope * found.fit + SPEED_UP * self.set_bias + scenes.padding
        in_set = in_set.sigmoid() if self.can_count else in_set.softmax(dim=1)
        picked = self._objects_of_roles(self._best_object(found.fit, found, scenes), in_set, roles)

        label_scores, relation_scores = found.categories.scores_for(roles.category, scenes)
        counts = checks.count(picked, scenes, label_scores)
        predicate_holds = self._predicate_holds(found, roles.predicate, scenes, parse)
        weighted = decisions.check_weights * checks.check(
            picked, counts, predicate_holds, scenes, label_scores
        )
        evidence = checks.with_cued_checks(
            weighted.sum(dim=1), found.conditions, roles.predicate, scenes, parse, label_scores
        )

        subject = self._describe(picked.subject, found, scenes)
        listed = classifier(question * (1 + subject)) + EVIDENCE_SCALE * evidence[:, None] * self.polarity
        separate_options = decisions.separate_options.sigmoid()
        by_way = Ways(
            listed=listed.softmax(dim=1),
            counted=self._nearest_numbers(counts, decisions.count_choice, parse),
            label=pointing.label_of_subject(
                picked.subject, label_scores, found.means_label, self.label_sharpness, scenes, tokens, parse
            ),
            relation=pointing.relation_between(picked, decisions.forwards.sigmoid(), relation_scores, scenes),
            offered=pointing.offered_label(
                found.fit, found.conditions, found.means_label, separate_options, scenes, tokens, parse
            ),
        )
        ways = self._choose_way(decisions.ways, scenes, parse)
        return Answers(
            listed=ways.listed * by_way.listed + ways.counted * by_way.counted,
            labels=ways.label * by_way.label + ways.offered * by_way.offered,
            relations=ways.relation * by_way.relation,
            complexity=CHECK_COST * decisions.check_weights.abs().sum(dim=1),
            ways=ways,
            roles=roles,
            picked=picked,
            weighted_checks=weighted,
            compares=torch.zeros_like(evidence),
        )

    def _decide(
        self, tokens: QuestionTokens, parse: Parse
    ) -> tuple[Roles[Tensor], Tensor, Decisions[Tensor]]:
        """The roles' words, a vector `[Q, 2 * hidden]` for the whole question, and what follows from that."""
        roles = self._choose_words(tokens, parse)
        question = self.question((roles.summary[..., None] * parse.states).sum(dim=1))
        logits = DECISION_BOUND * (self.decide(question) / DECISION_BOUND).tanh()
        return roles, question, Decisions(*logits.split(_DECISION_SIZES, dim=1))

    def _choose_words(self, tokens: QuestionTokens, parse: Parse) -> Roles[Tensor]:
        """For each role, a distribution `[Q, L]` over the words."""
        is_word = tokens.is_word[..., None]
        middles = (is_word.cumsum(dim=1) - 0.5).to(self.lateness) / is_word.sum(dim=1, keepdim=True)
        place = 2 * middles - 1  # from -1 at the question's start to 1 at its end
        logits = Roles(
            *(ROLE_SHARPNESS * parse.gates.roles + place * self.lateness + NEVER * ~is_word).unbind(2)
        )
        # Only a condition can be the predicate.
        logits = logits._replace(
            predicate=logits.predicate + (parse.is_condition.detach() + LEAST_CONDITION).log()
        )
        return Roles(*torch.stack(logits).softmax(dim=2))

    def _objects_of_roles(self, single: Tensor, in_set: Tensor, roles: Roles[Tensor]) -> Picked[Tensor]:
        """Each word's phrase stands for a `single` object or for those `in_set`. Both are `[Q, N, L]`."""
        objects = single @ torch.stack([roles.subject, roles.first, roles.second], dim=2)
        sets = in_set @ torch.stack([roles.either, roles.other, roles.more, roles.fewer], dim=2)
        return Picked(*objects.unbind(dim=2), *sets.unbind(dim=2))

    def _best_object(self, fit: Tensor, found: Found, scenes: Scenes) -> Tensor:
        """`[Q, N, L]`: for each word, a distribution over the objects, by their `fit` and any superlative."""
        return with_superlative(fit + scenes.padding, found.conditions.leads, self.sharpness).softmax(dim=1)

    def _predicate_holds(self, found: Found, predicate: Tensor, scenes: Scenes, parse: Parse) -> Tensor:
        """`[Q]`: the chance that the predicate matches the object that the rest of its phrase picks.

        In "Is the cup red?", "red" must not help to choose the cup.
        """
        own_part = found.conditions.log_passes * parse.describes.diagonal(dim1=1, dim2=2)[:, None]
        tested = self._best_object(found.fit - own_part, found, scenes) @ predicate[..., None]
        return (tested * (found.conditions.matches @ predicate[..., None])).sum(dim=(1, 2))

    def _describe(self, subject: Tensor, found: Found, scenes: Scenes) -> Tensor:
        """`[Q, 2 * hidden]`: the `subject` `[Q, N]` as a vector, for listed answers that are none of its
        labels.
        """
        features = subject[:, None] @ scenes.features
        box = subject[:, None] @ (2 * scenes.boxes - 1)
        labels = checks.label_totals(subject, scenes)[:, None] @ found.categories.label_keys
        return self.describe(torch.cat([features, box, labels], dim=2)[:, 0])

    def _nearest_numbers(self, counts: Counts, logits: Tensor, parse: Parse) -> Tensor:
        """`[Q, answers]`: a distribution over the listed numbers, around the count that `logits` choose."""
        choice = Counts(*(logits.softmax(dim=1) * (1 - parse.cues.different[:, None])).unbind(dim=1))
        choice = choice._replace(distinct_labels=choice.distinct_labels + parse.cues.different)

        (columns,) = (self.numbers != NO_NUMBER).nonzero(as_tuple=True)
        gaps = torch.stack(counts.choices(), dim=1)[..., None] - self.numbers[columns]
        errors = functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none")
        by_count = (-(SPEED_UP * self.count_sharpness).exp() * errors).softmax(dim=2)
        chances = (torch.stack(choice, dim=1)[:, None] @ by_count)[:, 0]
        return chances.new_zeros(len(chances), len(self.numbers)).index_copy(1, columns, chances)

    def _choose_way(self, logits: Tensor, scenes: Scenes, parse: Parse) -> Ways[Tensor]:
        """Each way's share `[Q, 1]`. A way that has nothing to answer with gets none."""
        has_labels = (scenes.labels > 0).any(dim=1)
        is_possible = Ways(
            listed=torch.ones_like(has_labels),
            counted=(self.numbers != NO_NUMBER).any().expand_as(has_labels),
            label=has_labels,
            relation=(scenes.relations > 0).any(dim=1),
            offered=has_labels,
        )
        shares = logits.masked_fill(~torch.stack(is_possible, dim=1), NEVER).softmax(dim=1)
        ways = Ways(*shares.split(1, dim=1))
        # A question with "or" is seldom one for yes or no. It offers labels to choose from.
        moved = ways.listed * (parse.cues.or_word * has_labels)[:, None]
        return ways._replace(listed=ways.listed - moved, offered=ways.offered + moved)
