"""Finds the objects of each phrase: first by their labels, and then by their links to other phrases' objects.

A *fit* `[Q, N, L]` is the log of the chance that an object meets all the conditions of a word's phrase. It is
0 for a perfect fit, and falls by about 7 for each condition that fails.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import GuidedConv, VQABatch

from .gates import Links
from .parse import Parse
from .scenes import NEVER, Scenes

FAILED = (
    1e-3  # The chance that an object keeps when it fails a condition. With 0, no gradient could rescue it.
)
RIVAL_FIT = 1.5  # Objects whose fit is within this of the best compete for a superlative.
SUPERLATIVE_PENALTY = (
    7  # The most that a superlative takes from an object's fit: as much as a failed condition.
)
ORDER_MARGIN = 3  # An object must lead by this much on an order's axis, so that none is larger than itself.
EDGE_BONUS = 4  # What an edge's logit gains if the word means its relation, times the word's `edge_strength`.


class Conditions(NamedTuple):
    """How each object does on each word by itself. All are `[Q, N, L]`."""

    matches: Tensor  # the chance that the object is what the word says, or is not if the word is negated
    log_passes: Tensor  # the log of that if the word is a condition, and otherwise 0
    leads: Tensor  # the object's value on the axis of any superlative in the word's phrase


class Steps(NamedTuple):
    fit: Tensor  # after the last step
    sent: list[Tensor]  # [R, L] for each step: the object that each word sent, over the batch's `R` objects
    edge_weights: Tensor  # [P, L]: how far each word opens each of `batch.region_pairs`


def check_conditions(
    label_logits: Tensor, feature_logits: Tensor | None, scenes: Scenes, parse: Parse
) -> Conditions:
    """An object matches a word if any of its labels does, or its features do.

    `label_logits` `[Q, V, L]` say that a word means a label, and `feature_logits` `[Q, N, L]` that an
    object's features show the word.
    """
    log_no_match = scenes.has_label @ functional.logsigmoid(-label_logits)
    if feature_logits is not None:
        log_no_match = log_no_match + functional.logsigmoid(-feature_logits)
    no_match = log_no_match.exp()
    matches = (1 - no_match).lerp(no_match, parse.is_negated[:, None])
    fails = parse.is_condition[:, None] * (1 - matches)
    return Conditions(
        matches=matches,
        log_passes=(1 - (1 - FAILED) * fails).log(),
        leads=scenes.ranks @ parse.superlatives.mT @ parse.describes,
    )


class Follower(NamedTuple):
    """Follows the question's links. It holds the model's weights for that."""

    conv: GuidedConv
    steps: int
    no_object_fit: Tensor  # A phrase that fits no object better than this sends nothing.
    falloff: Tensor  # "Near" falls by a factor of e at a distance of 1 / falloff, as a share of the image.

    def follow(
        self,
        conditions: Conditions,
        is_of_category: Tensor,
        relation_logits: Tensor,
        batch: VQABatch,
        scenes: Scenes,
        parse: Parse,
    ) -> Steps:
        """At each step, every word sends the object of its phrase along its link. Receiving that message is
        one more condition on the phrase that the word attaches to. So each step resolves one link of a chain.

        `is_of_category` `[Q, V, L]` says that a label is of the kind that a word names, and `relation_logits`
        `[Q, K, L]` that a word means a relation.
        """
        edge_weights = self._edge_weights(relation_logits, batch, scenes, parse)
        order_leads = scenes.ranks @ parse.gates.order_axes.mT
        links = Links(*(each[:, None] for each in parse.links))
        fit_by_labels = conditions.log_passes @ parse.describes
        fit = fit_by_labels
        sent = []
        for _ in range(self.steps):
            scores = with_superlative(fit + scenes.padding, conditions.leads)
            chosen = (
                scores - torch.logaddexp(scores.logsumexp(dim=1, keepdim=True), self.no_object_fit)
            ).exp()
            sent.append(batch.regions.pack(chosen))
            over_edges = self.conv.propagate(batch.region_pairs, x=sent[-1], alpha=edge_weights)
            received = (
                links.none  # A word that is no link sets no condition, as if every object had received.
                + links.edge * batch.regions.pad(over_edges)[0]
                + links.shared_label * sharing_a_label(chosen, scenes.has_label, is_of_category)
                + links.order * further_along(chosen, order_leads)
                + links.near * near(chosen, scenes.centres, self.falloff)
            )
            fit = fit_by_labels + (received + FAILED).clamp(max=1 + FAILED).log() @ parse.attaches
        return Steps(fit, sent, edge_weights)

    def _edge_weights(self, relation_logits: Tensor, batch: VQABatch, scenes: Scenes, parse: Parse) -> Tensor:
        """`[P, L]`. A word opens an edge by the relation's meaning, and by `conv`'s weights for its type."""
        labels = batch.pair_labels(self.conv.num_relations // 2, self.conv.edge_dim // 2)
        no_values = parse.states.new_zeros(
            len(batch.boxes), parse.states.size(1), 0
        )  # Only weights are needed.
        _, (_, weights) = self.conv(
            no_values,
            batch.region_pairs,
            parse.states,
            batch.region_batch,
            edge_bias=_bonus_by_meaning(relation_logits, batch, scenes, parse),
            return_attention_weights=True,
            **labels,
        )
        return weights


def _bonus_by_meaning(relation_logits: Tensor, batch: VQABatch, scenes: Scenes, parse: Parse) -> Tensor:
    """`[P, L]`: logits for the pairs whose relation a word means, in the direction that the word chooses."""
    assert batch.region_pairs is not None
    assert batch.pair_of_edge is not None
    bonus = EDGE_BONUS * relation_logits.sigmoid() * parse.gates.edge_strength.mT
    forwards = parse.gates.edge_direction.sigmoid().mT
    table = torch.stack([bonus * forwards, bonus * (1 - forwards)]).flatten(0, 2)  # [2 * Q * K, L]
    # Like `pair_of_edge`, these list every edge forwards and then every edge backwards.
    rows = torch.cat([scenes.edge_relations, scenes.edge_relations + scenes.relations.numel()])
    pairs = batch.pair_of_edge[: len(rows)]  # There are no rows if the graph is not the scenes' own.
    by_pair = table.new_zeros(batch.region_pairs.size(1), table.size(1))
    return by_pair.index_add(0, pairs, table.index_select(0, rows))


def with_superlative(
    fit: Tensor, leads: Tensor, sharpness: Tensor | float = 1, penalty: float = SUPERLATIVE_PENALTY
) -> Tensor:
    """`[Q, N, L]`: `sharpness * fit`, less how far each object's lead is behind the best among those that
    fit.

    Without a superlative all leads are 0, and nothing is taken off.
    """
    is_rival = fit > fit.amax(dim=1, keepdim=True) - RIVAL_FIT
    best = leads.detach().masked_fill(~is_rival, NEVER).amax(dim=1, keepdim=True)
    return sharpness * fit + (leads - best).clamp(-penalty, 0)


# The three links that need no edge. Each takes `chosen` [Q, N, L], a distribution over the objects for each
# word, and returns how far each object is linked to that one, from 0 to 1. None builds an N x N matrix.


def sharing_a_label(chosen: Tensor, has_label: Tensor, is_of_category: Tensor) -> Tensor:
    """The other objects that share a label with the chosen one, of the word's category `[Q, V, L]`."""
    its_labels = is_of_category * (has_label.mT @ chosen)
    with_itself = (has_label @ is_of_category) * chosen
    return (has_label @ its_labels - with_itself).clamp(0, 1)


def further_along(chosen: Tensor, leads: Tensor) -> Tensor:
    """The objects whose `leads` `[Q, N, L]` are greater than the chosen one's."""
    its_lead = (chosen * leads).sum(dim=1, keepdim=True)
    return (leads - its_lead - ORDER_MARGIN).sigmoid()


def near(chosen: Tensor, centres: Tensor, falloff: Tensor) -> Tensor:
    """The other objects, by their distance from the chosen one. Two chosen count as their middle."""
    its_centre = centres.mT @ chosen
    squares = centres.square().sum(dim=2, keepdim=True) + its_centre.square().sum(dim=1, keepdim=True)
    distances = (functional.relu(squares - 2 * centres @ its_centre) + 1e-4).sqrt()
    return (-falloff * distances).exp() * (1 - chosen).square()
