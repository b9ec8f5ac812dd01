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
IDENTICAL_STEEPNESS = 50  # At a cosine of 0.98, two texts count as a third identical.
DROPOUT = 0.2
LABEL_HIDDEN = 256
RELATION_HIDDEN = 96
# A term that can only be a name matches an attribute by this many nats less: "an orange" is no orange cup.
NAME_AS_ATTRIBUTE = 10


class LabelFits(NamedTuple, Generic[Value]):
    """The ways in which a term can mean a label."""

    same: Value  # It is the label, in the singular or the plural.
    synonym: Value  # "couch" for a sofa
    kind: Value  # "furniture" for a sofa


class RelationFits(NamedTuple, Generic[Value]):
    """The ways in which a term can mean a relation."""

    forwards: Value  # "on" for "sitting on"
    converse: Value  # "below" for "above", "held by" for "holding"


def directed(fits: RelationFits[Tensor], from_subject: Tensor) -> tuple[Tensor, Tensor]:
    """How far each word sends from a relation's subject to its object, and how far the other way.

    `from_subject` `[Q, 1, L]` is the chance that a word's own phrase is the subject of its term.
    """
    return fits.converse.lerp(fits.forwards, from_subject), fits.forwards.lerp(fits.converse, from_subject)


class Meanings(NamedTuple):
    """Chances from 0 to 1, for each word's term."""

    labels: Tensor  # [Q, V, L]
    is_spelled_so: Tensor  # [Q, V, L]: the part of that which is `LabelFits.same`
    activities: Tensor  # [Q, K, L]: as a condition, it fits the subjects of this relation: "sitting"
    relations: RelationFits[Tensor]  # [Q, K, L] each
    box_relations: RelationFits[Tensor]  # [Q, BoxRelations, L] each

    def log_no_match(self, scenes: Scenes) -> Tensor:
        """`[Q, N, L]`: the log of the chance that a word means none of an object's labels and activities."""
        does = scenes.has_label.new_zeros(scenes.has_box.numel(), scenes.relations.size(1))
        does[scenes.edges[0], scenes.edge_relations % does.size(1)] = 1
        by_labels = scenes.has_label @ (1 - self.labels).clamp(min=1e-6).log()
        return (
            by_labels + does.unflatten(0, scenes.has_box.shape) @ (1 - self.activities).clamp(min=1e-6).log()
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

    def forward(self, asked: TermVectors, listed: TermVectors) -> Tensor:
        """From `asked` `[Q, L, width]` and `listed` `[Q, n, width]` to logits `[Q, n, L, outputs]`."""
        asked_factor, asked_term = self.asked(self.described(asked))[:, None].chunk(2, dim=3)
        listed_factor, listed_term = self.listed(self.described(listed))[:, :, None].chunk(2, dim=3)
        pairs = asked_factor * listed_factor + asked_term + listed_term
        return self.score(pairs + self.likeness(_likenesses(asked, listed)))


def _likenesses(asked: TermVectors, listed: TermVectors) -> Tensor:
    """`[Q, n, L, LIKENESSES]`, each from about -3 to 3."""
    cosines = [listed[part] @ asked[part].mT for part in range(3)]  # whole, first word, last word
    identical = [(IDENTICAL_STEEPNESS * (cosine - 1)).exp() for cosine in cosines]
    shared = listed.spelling @ asked.spelling.mT
    last_words = (functional.normalize(each.last_word_spelling, dim=2) for each in (listed, asked))
    spelling = [
        shared / asked.spelling.square().sum(dim=2).clamp(min=1)[:, None],  # how much of each the other has
        shared / listed.spelling.square().sum(dim=2).clamp(min=1)[..., None],
        next(last_words) @ next(last_words).mT,
    ]
    return 6 * torch.stack([*cosines, *identical, *spelling], dim=3) - 3


class TermMatcher(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.labels = PairScorer(width, LABEL_HIDDEN, len(LabelFits._fields))
        self.relations = PairScorer(width, RELATION_HIDDEN, len(RelationFits._fields))
        self.boxes = nn.Linear(RELATION_HIDDEN, len(BoxRelations._fields) * len(RelationFits._fields))
        # The logit that a relation between boxes gives way, in a scene that lists what the word asks for.
        self.yields = nn.Parameter(torch.tensor(YIELDS_TO_LISTED).logit())

    def box_logits(self, terms: TermVectors) -> Tensor:
        """`[..., BoxRelations, RelationFits]`: which relations between boxes each term asks for."""
        return self.boxes(self.relations.described(terms)).unflatten(-1, (len(BoxRelations._fields), -1))

    def forward(
        self,
        asked: TermVectors,
        stand_ins: TermVectors,
        listed: TermVectors,
        is_name: Tensor,
        link_term: Tensor,
        scenes: Scenes,
    ) -> Meanings:
        """`asked` `[Q, L, width]` has each word's term, and `listed` `[terms, width]` the lexicon's.

        `stand_ins` `[Q, 2, width]` are the terms "where" and "has". A link is looked up by its own term or by
        one of these, as `link_term` `[Q, L, 3]` says. `is_name` `[Q, L]` is from `Operations`.
        """
        relations = listed.take(scenes.relations)
        is_relation = (scenes.relations > 0)[..., None]

        is_attribute = 1 - scenes.is_name[..., None]
        logits = self.labels(asked, listed.take(scenes.labels))
        logits = logits - (NAME_AS_ATTRIBUTE * is_attribute * is_name[:, None])[..., None]
        fits = LabelFits(*(logits.sigmoid() * (scenes.labels > 0)[..., None, None]).unbind(dim=3))
        # A scene that has both "cup" and "mug" tells them apart, so a synonym counts only in place of the
        # word.
        synonym = fits.synonym * (1 - fits.same.amax(dim=1, keepdim=True))
        activities = (
            LabelFits(*self.labels(asked, relations).sigmoid().unbind(dim=3)).kind
            * is_relation
            * (1 - is_name[:, None])
        )

        def as_chosen(own: Tensor, by_stand_ins: Tensor) -> RelationFits[Tensor]:
            """From logits `[Q, n, L, 2]` and `[Q, n, 2, 2]`."""
            chances = (
                own.sigmoid() * link_term[:, None, :, :1] + link_term[:, None, :, 1:] @ by_stand_ins.sigmoid()
            )
            return RelationFits(*chances.unbind(dim=3))

        by_words = as_chosen(self.relations(asked, relations), self.relations(stand_ins, relations))
        return Meanings(
            labels=torch.stack([fits.same, synonym, fits.kind]).amax(dim=0),
            is_spelled_so=fits.same,
            activities=activities,
            relations=RelationFits(*(each * is_relation for each in by_words)),
            box_relations=as_chosen(*(self.box_logits(each).transpose(1, 2) for each in (asked, stand_ins))),
        )
