"""How `guided` answers: from its list, by counting, or by pointing at a label or a relation of the scene.

A *fit* `[Q, N, L]` is the log of how well each of `N` objects fits the phrase around each of `L` words.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg.models.guided_scene import Scenes, with_extreme
from dcgcn_pyg.models.guided_wording import Asked
from dcgcn_pyg.models.guided_words import AXES, LINK_WIDTH, NEVER, Reading

LISTED, COUNTED, LABEL, RELATION, OFFERED = WAYS = range(5)
# What a word may be chosen for. The first of a pair leans to the question's start, and the second to its end.
WHOLE, SUBJECT, FIRST, SECOND, EITHER, OTHER, MORE, FEWER, PREDICATE, CATEGORY = range(10)
_LEANINGS = 0.0, 0, -2, 2, -2, 2, -2, 2, 3, 0
PAIR, UNION, BALANCE = (FIRST, SECOND), (EITHER, OTHER), (MORE, FEWER)
# The roles whose objects each check looks at, for explanations.
ROLES_OF_CHECK = (
    [UNION] * 2 + [BALANCE] * 3 + [PAIR, (SUBJECT,)] + [UNION] * 3 + [(SUBJECT,), BALANCE] + [PAIR] * AXES
)
NUM_COUNTS, NUM_CHECKS = 4, len(ROLES_OF_CHECK)


class Found(NamedTuple):
    """What the question's words have found in its scene."""

    fit: Tensor
    leads: Tensor  # [Q, N, L]: for a superlative in the word's phrase
    matches: Tensor  # [Q, N, L]: from 0 to 1, whether the object is what the word itself says
    bears: Tensor  # [Q, N, L]: the log of that, where the word is a condition
    means: Tensor  # [Q, V, L]: from 0 to 1, whether the word means the label
    label_keys: Tensor  # [Q, V, LINK_WIDTH]: they tell a colour from a material or a name
    relation_keys: Tensor  # [Q, K, LINK_WIDTH]
    categories: Tensor  # [Q, L, LINK_WIDTH]: the keys that each word asks for
    looks: Tensor  # [Q, N, width]: the features
    edges: Tensor  # [2, E]: the subject and the object of each relation, as places in [Q * N]


class Answers(NamedTuple):
    """Probabilities that add up to 1 over the first three."""

    listed: Tensor  # [Q, answers]
    labels: Tensor  # [Q, V]
    relations: Tensor  # [Q, K]
    complexity: Tensor  # [Q]
    ways: Tensor  # [Q, 5]
    roles: Tensor  # [Q, L, 10]: the words chosen
    picked: Tensor  # [Q, N, 7]: the objects of the roles from SUBJECT to FEWER
    checks: Tensor  # [Q, NUM_CHECKS]: what each adds to the evidence


class Readout(nn.Module):
    """Chooses words for each role, and then a way to answer from the objects that those words found."""

    leanings: Tensor
    numbers: Tensor

    def __init__(self, hidden: int, feature_width: int, num_answers: int, dropout: float, sums: bool) -> None:
        super().__init__()
        self.sums = sums
        self.register_buffer("leanings", torch.tensor(_LEANINGS), persistent=False)
        self.register_buffer("numbers", torch.full((num_answers,), -1.0), persistent=False)
        self.question = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * hidden, 2 * hidden), nn.GELU())
        self._decisions = len(WAYS), NUM_COUNTS, NUM_CHECKS, 1, 1
        self.decide = nn.Linear(2 * hidden, sum(self._decisions))
        self.describe = nn.Linear(feature_width + 4 + LINK_WIDTH, 2 * hidden, bias=False)
        self.polarity = nn.Parameter(0.5 * torch.randn(num_answers))  # of an answer: 1 for yes, -1 for no
        self.set_slope, self.set_bias, self.sharpness, self.count_sharpness, self.label_sharpness = (
            nn.Parameter(torch.tensor(start)) for start in (1.0, 1.5, 1.5, 0.0, 1.0)
        )
        nn.init.normal_(self.decide.weight, std=0.01)
        nn.init.zeros_(self.describe.weight)
        with torch.no_grad():
            self.decide.bias.zero_()[len(WAYS)] = 2

    def forward(
        self, found: Found, scenes: Scenes, asked: Asked, reading: Reading, classifier: nn.Module
    ) -> Answers:
        roles, has = self._roles(asked, reading), scenes.has
        question = self.question((roles[..., WHOLE, None] * reading.states).sum(dim=1))
        decisions = 4 * (self.decide(question) / 4).tanh()
        ways, counts, weights, turn, apart = decisions.split(self._decisions, dim=1)

        fit = found.fit + scenes.no_object
        named = with_extreme(fit, found.leads, self.sharpness).softmax(dim=1) @ roles[..., SUBJECT:EITHER]
        scores = self.set_slope * found.fit + 2 * self.set_bias + scenes.no_object
        sets = (scores.sigmoid() if self.sums else scores.softmax(dim=1)) @ roles[..., EITHER:PREDICATE]
        category = (roles[..., CATEGORY, None] * found.categories).sum(dim=1)[..., None] / 2
        kinds = (found.label_keys @ category)[..., 0].masked_fill(scenes.labels == 0, NEVER)
        subject = named[..., :1].mT
        shares = (subject @ has)[:, 0]

        numbers, checks = self._measures(found, scenes, reading, roles, named, sets, kinds)
        checks = checks * weights
        evidence = _as_cued(checks.sum(dim=1), found, scenes, reading, roles, kinds)
        traits = subject @ found.looks, subject @ (2 * scenes.boxes - 1), shares[:, None] @ found.label_keys
        described = question * (1 + self.describe(torch.cat(traits, dim=2)[:, 0]))
        listed = (classifier(described) + 2 * evidence[:, None] * self.polarity).softmax(dim=1)

        mentioned = 2 * (found.means @ (reading.gates.mention * asked.is_word[..., None]))[..., 0]
        labels = (2 * self.label_sharpness * (shares + 1e-3).log() + kinds + mentioned).softmax(dim=1)
        relations = _between(named, found, scenes, turn.sigmoid()) + (found.relation_keys @ category)[..., 0]
        relations = relations.masked_fill(scenes.relations == 0, NEVER).softmax(dim=1)

        ways = self._ways(ways, scenes, reading)
        share = ways[..., None].unbind(dim=1)
        return Answers(
            share[LISTED] * listed + share[COUNTED] * self._counted(numbers, counts, reading),
            share[LABEL] * labels + share[OFFERED] * _offered(found, scenes, asked, reading, apart.sigmoid()),
            share[RELATION] * relations,
            0.1 * weights.abs().sum(dim=1),
            ways,
            roles,
            torch.cat([named, sets], dim=2),
            checks,
        )

    def _roles(self, asked: Asked, reading: Reading) -> Tensor:
        is_word = asked.is_word[..., None]
        place = (2 * is_word.cumsum(dim=1) - 1).to(self.leanings) / is_word.sum(dim=1, keepdim=True) - 1
        # Only a condition can be the predicate.
        needed = functional.pad((reading.conditions.detach()[..., None] + 1e-3).log(), (PREDICATE, 1))
        return (1.3 * reading.gates.roles + place * self.leanings + needed + NEVER * ~is_word).softmax(dim=1)

    def _measures(
        self,
        found: Found,
        scenes: Scenes,
        reading: Reading,
        roles: Tensor,
        named: Tensor,
        sets: Tensor,
        kinds: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """What may be counted `[Q, NUM_COUNTS]`, and what may be checked `[Q, NUM_CHECKS]`, from -1 to 1."""
        (_, first, second), (either, other, more, fewer) = named.unbind(dim=2), sets.unbind(dim=2)
        union, is_kind = either + other - either * other, (kinds - 1).sigmoid()
        count, surplus = union.sum(dim=1), (more - fewer).sum(dim=1)
        objects = torch.stack([union, first, second, first * second], dim=1)
        of_union, of_first, of_second, of_one = (objects @ scenes.has).unbind(dim=1)
        distinct = (of_union.clamp(max=1) * _is_best(kinds)).sum(dim=1)
        commonest = (of_union * is_kind).amax(dim=1)
        # The chance that two different objects, one from each phrase, have the same label.
        alike = ((of_first * of_second - of_one) * is_kind).sum(dim=1) / (1.02 - objects[:, 3].sum(dim=1))

        # The predicate is tested on what its phrase names without it.
        predicate = roles[..., PREDICATE, None]
        without = found.fit - found.bears * reading.describes.diagonal(dim1=1, dim2=2)[:, None]
        subject = with_extreme(without + scenes.no_object, found.leads, self.sharpness).softmax(dim=1)
        true = ((subject @ predicate) * (found.matches @ predicate)).sum(dim=(1, 2))

        both = torch.minimum(either.sum(dim=1), other.sum(dim=1))
        shares = torch.stack([count, both, surplus, -surplus, surplus.abs(), alike, true], dim=1).clamp(0, 1)
        steps = _above(count, 1.5), _above(commonest, 1.5), _above(distinct, 1.5), _is_whole(true)
        order = ((first - second)[:, None] @ scenes.ranks)[:, 0].tanh()
        checks = torch.cat([2 * shares - 1, torch.stack([*steps, surplus.clamp(-1, 1)], dim=1), order], dim=1)
        return torch.stack([count, distinct, surplus.abs(), commonest], dim=1), checks

    def _counted(self, counts: Tensor, choice: Tensor, reading: Reading) -> Tensor:
        """`[Q, answers]`: each answer that is a number, by how near it is to the count."""
        (columns,) = (self.numbers >= 0).nonzero(as_tuple=True)
        gaps = counts[..., None] - self.numbers[columns]
        misses = functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none")
        says = reading.says.different[:, None]
        choice = choice.softmax(dim=1) * (1 - says) + functional.pad(says, (1, NUM_COUNTS - 2))
        chances = (choice[:, None] @ (-(2 * self.count_sharpness).exp() * misses).softmax(dim=2))[:, 0]
        return chances.new_zeros(len(counts), len(self.numbers)).index_copy(1, columns, chances)

    def _ways(self, logits: Tensor, scenes: Scenes, reading: Reading) -> Tensor:
        """`[Q, 5]`. With "or", a question is seldom one for yes or no: it offers labels to choose from."""
        has_labels, has_relations = ((each > 0).any(dim=1) for each in (scenes.labels, scenes.relations))
        always, has_numbers = torch.ones_like(has_labels), (self.numbers >= 0).any().expand_as(has_labels)
        is_open = torch.stack([always, has_numbers, has_labels, has_relations, has_labels], dim=1)
        ways = logits.masked_fill(~is_open, NEVER).softmax(dim=1)
        moved = (ways[:, LISTED] * reading.says.either * has_labels)[:, None]
        return ways - functional.pad(moved, (0, OFFERED)) + functional.pad(moved, (OFFERED, 0))


def _as_cued(
    evidence: Tensor, found: Found, scenes: Scenes, reading: Reading, roles: Tensor, kinds: Tensor
) -> Tensor:
    """`[Q]`, for yes: "all" and "same" have their own checks, where one set is asked about.

    Its objects are the same if all of them share a label or, with "any", if two do.
    """
    fit, predicate = found.bears.sum(dim=2, keepdim=True) + scenes.no_object, roles[..., PREDICATE, None]
    true = ((2 * (fit - found.bears @ predicate)).softmax(dim=1) * (found.matches @ predicate)).sum(
        dim=(1, 2)
    )
    things = (2 * fit).softmax(dim=1)
    commonest = ((things.mT @ scenes.has)[:, 0] * _is_best(kinds)).amax(dim=1)
    some_alike = _above(commonest / things.amax(dim=(1, 2)), 1.5)
    says = reading.says
    evidence = evidence.lerp(_is_whole(true), says.all)
    return evidence.lerp(_is_whole(commonest).lerp(some_alike, says.any), says.same)


def _between(named: Tensor, found: Found, scenes: Scenes, forwards: Tensor) -> Tensor:
    """Scores `[Q, K]` for the relations that run from the first thing to the second, or the other way."""
    (_, first, second), (subjects, objects) = named.flatten(0, 1).unbind(dim=1), found.edges
    both_ways = torch.stack([first[subjects] * second[objects], first[objects] * second[subjects]])
    along, against = (
        both_ways.new_zeros(2, scenes.relations.numel())
        .index_add(1, scenes.relation_slots, both_ways)
        .view(2, *scenes.relations.shape)
    )
    return 2 * (against.lerp(along, forwards) + 1e-4).log()


def _offered(found: Found, scenes: Scenes, asked: Asked, reading: Reading, apart: Tensor) -> Tensor:
    """`[Q, V]`: of the labels that the question offers, the one that most of the best-fitting objects have.

    No object is both "red or blue", so those that fit best miss one condition. Rival labels are alike.
    As far as the options stand `apart` `[Q, 1]`, each names its own object, as in "the cup or the bowl".
    """
    alike = (asked.clean @ asked.clean.T).fill_diagonal_(0)[asked.tokens[..., None], asked.tokens[:, None]]
    conditions = reading.conditions[..., None]
    rivalry = (alike * conditions.detach().mT).amax(dim=2, keepdim=True)
    options = (
        reading.gates.option + 8 * rivalry + (conditions + 1e-4).log() + NEVER * ~asked.is_word[..., None]
    )
    options, leads = options.softmax(dim=1), scenes.ranks @ reading.extremes.sum(dim=1)[..., None]
    named = ((found.fit + scenes.no_object).softmax(dim=1) @ options + 1e-4).log()
    fits = torch.cat([found.bears.sum(dim=2, keepdim=True), named], dim=2) + scenes.no_object
    together, each = with_extreme(fits, leads.expand_as(fits), most=4).softmax(dim=1).unbind(dim=2)
    best = together.lerp(each, apart)[:, None]
    scores = (best @ scenes.has + 1e-3).log().mT + (found.means @ options + 1e-4).log()
    return (2 * scores[..., 0]).masked_fill(scenes.labels == 0, NEVER).softmax(dim=1)


def _is_best(kinds: Tensor) -> Tensor:
    """`[Q, V]`: whether a label is about as much of the category as any."""
    return (kinds - kinds.amax(dim=1, keepdim=True) + 3).sigmoid()


def _above(count: Tensor, least: float) -> Tensor:
    return (3 * (count - least)).tanh()


def _is_whole(share: Tensor) -> Tensor:
    return (15 * (share - 0.88)).tanh()
