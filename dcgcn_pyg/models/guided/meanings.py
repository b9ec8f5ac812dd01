"""Which labels and relations the terms of a question mean, in a `contextual` model.

A cosine cannot tell that a chair is furniture while a table is no chair, or that "below" is the converse of
"above". These networks were taught such pairs, and carry that over to words that they never saw.
"""

from typing import Generic, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .gates import Value
from .geometry import YIELDS_TO_LISTED, BoxRelations
from .scenes import Scenes
from .terms import TermVectors

PAIR_WIDTH = 64
LIKENESSES = 9  # see `_likenesses`
LIKENESS_RANGE = 3
LEAST_CHANCE = 1e-6  # It keeps a log finite.
IDENTICAL_STEEPNESS = 50  # At a cosine of 0.98, two texts count as a third identical.
DROPOUT = 0.2
LABEL_HIDDEN = 256
RELATION_HIDDEN = 96
# A term that can only be a name matches an attribute by this many nats less: "an orange" is no orange cup.
NAME_AS_ATTRIBUTE = 10


class LabelSenses(NamedTuple, Generic[Value]):
    """The ways in which a term can mean a label."""

    same: Value  # It is the label, in the singular or the plural.
    synonym: Value  # "couch" for a sofa
    kind: Value  # "furniture" for a sofa


class RelationSenses(NamedTuple, Generic[Value]):
    """The ways in which a term can mean a relation."""

    forwards: Value  # "on" for "sitting on"
    converse: Value  # "below" for "above", "held by" for "holding"


def directed(senses: RelationSenses[Tensor], is_source: Tensor) -> tuple[Tensor, Tensor]:
    """How far each word sends from a relation's source to its target, and how far the other way.

    `is_source` `[Q, 1, L]` is the chance that a word's own phrase is the source of its term's relation.
    """
    return senses.converse.lerp(senses.forwards, is_source), senses.forwards.lerp(senses.converse, is_source)


class Meanings(NamedTuple):
    """Chances from 0 to 1, for each word's term."""

    labels: Tensor  # [Q, V, L]
    is_spelled_so: Tensor  # [Q, V, L]: the part of that which is `LabelSenses.same`
    activities: Tensor  # [Q, K, L]: as a condition, it fits the sources of this relation: "sitting"
    relations: RelationSenses[Tensor]  # [Q, K, L] each
    box_relations: RelationSenses[Tensor]  # [Q, BoxRelations, L] each

    def log_no_match(self, scenes: Scenes) -> Tensor:
        """`[Q, N, L]`: the log of the chance that a word means none of an object's labels and activities."""
        is_source_of = scenes.has_label.new_zeros(scenes.has_box.numel(), scenes.relations.size(1))
        is_source_of[scenes.edges[0], scenes.edge_relations % is_source_of.size(1)] = 1
        by_labels = scenes.has_label @ (1 - self.labels).clamp(min=LEAST_CHANCE).log()
        return (
            by_labels
            + is_source_of.unflatten(0, scenes.has_box.shape)
            @ (1 - self.activities).clamp(min=LEAST_CHANCE).log()
        )


class PairScorer(nn.Module):
    """Scores a question's term against a scene's, by what each means and by how alike the two are."""

    def __init__(self, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.describe = nn.Sequential(nn.Linear(2 * width, hidden), nn.GELU(), nn.Dropout(DROPOUT))
        self.asked = nn.Linear(hidden, 2 * PAIR_WIDTH)
        self.listed = nn.Linear(hidden, 2 * PAIR_WIDTH)
        self.likeness = nn.Linear(LIKENESSES, PAIR_WIDTH)
        self.score = nn.Sequential(
            nn.GELU(), nn.Linear(PAIR_WIDTH, PAIR_WIDTH), nn.GELU(), nn.Linear(PAIR_WIDTH, outputs)
        )

    def described(self, terms: TermVectors) -> Tensor:
        """`[..., hidden]`."""
        return self.describe(torch.cat([terms.whole, terms.last_word], dim=-1) * terms.whole.size(-1) ** 0.5)

    def forward(self, asked: TermVectors, in_scene: TermVectors) -> Tensor:
        """From `asked` `[Q, L, width]` and `in_scene` `[Q, n, width]` to logits `[Q, n, L, outputs]`."""
        asked_factor, asked_offset = self.asked(self.described(asked))[:, None].chunk(2, dim=3)
        scene_factor, scene_offset = self.listed(self.described(in_scene))[:, :, None].chunk(2, dim=3)
        pairs = asked_factor * scene_factor + asked_offset + scene_offset
        return self.score(pairs + self.likeness(_likenesses(asked, in_scene)))


def _likenesses(asked: TermVectors, in_scene: TermVectors) -> Tensor:
    """`[Q, n, L, LIKENESSES]`, each within about LIKENESS_RANGE of 0."""
    cosines = [
        in_scene.whole @ asked.whole.mT,
        in_scene.first_word @ asked.first_word.mT,
        in_scene.last_word @ asked.last_word.mT,
    ]
    identical = [(IDENTICAL_STEEPNESS * (cosine - 1)).exp() for cosine in cosines]
    shared = in_scene.spelling @ asked.spelling.mT
    scene_ending = functional.normalize(in_scene.last_word_spelling, dim=2)
    asked_ending = functional.normalize(asked.last_word_spelling, dim=2)
    spelling = [
        shared / asked.spelling.square().sum(dim=2).clamp(min=1)[:, None],  # how much of each the other has
        shared / in_scene.spelling.square().sum(dim=2).clamp(min=1)[..., None],
        scene_ending @ asked_ending.mT,
    ]
    return LIKENESS_RANGE * (2 * torch.stack([*cosines, *identical, *spelling], dim=3) - 1)


class TermMatcher(nn.Module):
    """It has one scorer for labels and one for relations. The second also reads what a term asks of boxes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.labels = PairScorer(width, LABEL_HIDDEN, len(LabelSenses._fields))
        self.relations = PairScorer(width, RELATION_HIDDEN, len(RelationSenses._fields))
        self.boxes = nn.Linear(RELATION_HIDDEN, len(BoxRelations._fields) * len(RelationSenses._fields))
        # The logit that a relation between boxes gives way, in a scene that lists what the word asks for.
        self.yields = nn.Parameter(torch.tensor(YIELDS_TO_LISTED).logit())

    def box_logits(self, terms: TermVectors) -> Tensor:
        """`[..., BoxRelations, RelationSenses]`: which relations between boxes each term asks for."""
        return self.boxes(self.relations.described(terms)).unflatten(-1, (len(BoxRelations._fields), -1))

    def forward(
        self,
        asked: TermVectors,
        stand_ins: TermVectors,
        in_scene: TermVectors,
        names_a_thing: Tensor,
        link_term: Tensor,
        scenes: Scenes,
    ) -> Meanings:
        """`asked` `[Q, L, width]` has each word's term, and `in_scene` `[terms, width]` the lexicon's.

        `stand_ins` `[Q, 2, width]` are the terms "where" and "has". A link is looked up by its own term or by
        one of these, as `link_term` `[Q, L, 3]` says. `names_a_thing` `[Q, L]` is from `Operations`.
        """
        relations = in_scene.take(scenes.relations)
        is_relation = (scenes.relations > 0)[..., None]

        is_attribute = 1 - scenes.is_name[..., None]
        logits = self.labels(asked, in_scene.take(scenes.labels))
        logits = logits - (NAME_AS_ATTRIBUTE * is_attribute * names_a_thing[:, None])[..., None]
        senses = LabelSenses(*(logits.sigmoid() * (scenes.labels > 0)[..., None, None]).unbind(dim=3))
        # A scene that has both "cup" and "mug" tells them apart, so a synonym counts only in place of the
        # word.
        synonym = senses.synonym * (1 - senses.same.amax(dim=1, keepdim=True))
        activities = (
            LabelSenses(*self.labels(asked, relations).sigmoid().unbind(dim=3)).kind
            * is_relation
            * (1 - names_a_thing[:, None])
        )

        def as_chosen(own: Tensor, by_stand_ins: Tensor) -> RelationSenses[Tensor]:
            """From logits `[Q, n, L, 2]` and `[Q, n, 2, 2]`."""
            chances = (
                own.sigmoid() * link_term[:, None, :, :1] + link_term[:, None, :, 1:] @ by_stand_ins.sigmoid()
            )
            return RelationSenses(*chances.unbind(dim=3))

        by_words = as_chosen(self.relations(asked, relations), self.relations(stand_ins, relations))
        return Meanings(
            labels=torch.stack([senses.same, synonym, senses.kind]).amax(dim=0),
            is_spelled_so=senses.same,
            activities=activities,
            relations=RelationSenses(*(each * is_relation for each in by_words)),
            box_relations=as_chosen(*(self.box_logits(each).transpose(1, 2) for each in (asked, stand_ins))),
        )
