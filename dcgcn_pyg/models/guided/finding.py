"""Finds the objects of each phrase: first by their labels, and then by their links to other phrases' objects.

A *fit* `[Q, N, L]` is the log of the chance that an object meets all the conditions of a word's phrase. It is
0 for a perfect fit, and falls by about 7 for each condition that fails.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import GuidedConv, VQABatch

from . import geometry
from .gates import Links
from .operations import Distances, Operations
from .parse import Parse
from .scenes import NEVER, Scenes

# The chance that an object keeps when it fails a condition. With 0, no gradient could rescue it.
FAILED = 1e-3
RIVAL_FIT = 1.5  # Objects whose fit is within this of the best compete for a superlative.
SUPERLATIVE_PENALTY = 7  # The most that a superlative takes from a fit: as much as a failed condition.
ORDER_MARGIN = 3  # An object must lead by this much on an order's axis, so that none is larger than itself.

# These are for a `contextual` model, whose phrases stand for sets of objects.
LEAST_MEMBER = 0.35  # An object belongs to a set if its chance is above this.
MEMBER_STEEPNESS = 16
DOUBTFUL_SCORE = 0.25  # A detection with this score is real with a chance of a half.
SCORE_STEEPNESS = 25
# Ranks in a large scene run into hundreds, so a weight on them that is nearly 0 must be made exactly 0.
LEAST_RANK_WEIGHT = 1
LEAST_NEARNESS_WEIGHT = 0.1
NEARNESS_SCALE = 8  # With this, an object that is 10% further away is not the nearest.


class Conditions(NamedTuple):
    """How each object does on each word by itself. All are `[Q, N, L]`."""

    matches: Tensor  # the chance that the object is what the word says, or is not if the word is negated
    log_passes: Tensor  # the log of that if the word is a condition, and otherwise 0
    leads: Tensor  # the object's value on the axis of any superlative in the word's phrase


class Steps(NamedTuple):
    fit: Tensor  # after the last step
    leads: Tensor  # those of `Conditions`, and of any "nearest" or "farthest"
    sent: list[Tensor]  # [R, L] for each step: the object that each word sent, over the batch's `R` objects
    edge_weights: Tensor  # [P, L]: how far each word opens each of `batch.region_pairs`


def check_conditions(log_no_match: Tensor, scenes: Scenes, parse: Parse) -> Conditions:
    """`log_no_match` `[Q, N, L]` is the log of the chance that a word does not fit an object."""
    no_match = log_no_match.exp()
    rank_weights = parse.superlatives.mT @ parse.describes
    if operations := parse.operations:
        no_match = no_match * operations.area[:, None, :, 0]
        no_match = no_match + (1 - geometry.areas(scenes)[..., 1:]) @ operations.area[..., 1:].mT
        rank_weights = functional.softshrink(rank_weights, LEAST_RANK_WEIGHT)
        is_alternative = (operations.is_alternative * parse.is_condition)[:, None]
        fails_all = (1 - is_alternative * (1 - no_match)).prod(dim=2, keepdim=True)
        no_match = no_match.lerp(fails_all, is_alternative)
    matches = (1 - no_match).lerp(no_match, parse.is_negated[:, None])
    fails = parse.is_condition[:, None] * (1 - matches)
    return Conditions(
        matches=matches,
        log_passes=(1 - (1 - FAILED) * fails).log(),
        leads=scenes.ranks @ rank_weights,
    )


class BoxLinks(NamedTuple):
    """The relations between boxes that each word asks for."""

    pairs: geometry.BoxPairs
    by_subjects: (
        Tensor  # [Q, BoxRelations, L]: how far the word sends from a relation's subjects to its objects
    )
    by_objects: Tensor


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
        edge_weights: Tensor,
        box_links: BoxLinks | None,
        batch: VQABatch,
        scenes: Scenes,
        parse: Parse,
    ) -> Steps:
        """At each step, every word sends the objects of its phrase along its link. Receiving that message is
        one more condition on the phrase that the word attaches to. So each step resolves one link of a chain.

        `is_of_category` `[Q, V, L]` says that a label is of the kind that a word names. `edge_weights` `[P,
        L]` is how far a word opens each of `batch.region_pairs`.
        """
        order_leads = scenes.ranks @ parse.gates.order_axes.mT
        links = Links(*(each[:, None] for each in parse.links))
        operations = parse.operations
        fit_by_labels = conditions.log_passes @ parse.describes
        if operations:
            fit_by_labels = fit_by_labels + _log_is_real(scenes)
        fit = fit_by_labels
        leads = conditions.leads
        sent = []
        for _ in range(self.steps):
            scores = with_superlative(fit + scenes.padding, leads)
            chosen = members(scores) if operations else self._one_object(scores)
            sent.append(batch.regions.pack(chosen))
            related = batch.regions.pad(
                self.conv.propagate(batch.region_pairs, x=sent[-1], alpha=edge_weights)
            )[0]
            if box_links:
                by_boxes = box_links.pairs.received(chosen, box_links.by_subjects, box_links.by_objects)
                related = torch.maximum(related, by_boxes).clamp(max=1)
            received = (
                links.none  # A word that is no link sets no condition, as if every object had received.
                + links.edge * related
                + links.shared_label * sharing_a_label(chosen, scenes.has_label, is_of_category)
                + links.order * further_along(chosen, order_leads)
                + links.near * near(chosen, scenes.centres, self.falloff)
            )
            if operations and box_links:
                received = _with_link_operations(received, chosen, links.none, operations)
                leads = conditions.leads + box_links.pairs.log_nearness(chosen) @ _nearness_weights(
                    parse, operations
                )
            fit = fit_by_labels + (received + FAILED).clamp(max=1 + FAILED).log() @ parse.attaches
        return Steps(fit, leads, sent, edge_weights)

    def _one_object(self, scores: Tensor) -> Tensor:
        """A softmax over the objects, in which "no object" takes part too."""
        return (scores - torch.logaddexp(scores.logsumexp(dim=1, keepdim=True), self.no_object_fit)).exp()

    def edge_weights(self, bonus: Tensor | None, batch: VQABatch, parse: Parse) -> Tensor:
        """`[P, L]`, from `conv`'s weights for each edge's type and features. `bonus` adds to its logits."""
        labels = batch.pair_labels(self.conv.num_relations // 2, self.conv.edge_dim // 2)
        # The layer is given nothing to send, since only its weights are needed.
        no_values = parse.states.new_zeros(len(batch.boxes), parse.states.size(1), 0)
        _, (_, weights) = self.conv(
            no_values,
            batch.region_pairs,
            parse.states,
            batch.region_batch,
            edge_bias=bonus,
            return_attention_weights=True,
            **labels,
        )
        return weights


def members(fit: Tensor) -> Tensor:
    """Whether each object belongs to a phrase's set. It is nearly 0 or 1, so that a large count stays exact.

    Such a step has no useful gradient, so it passes on that of the plain chance.
    """
    chance = fit.clamp(max=0).exp()
    step = (MEMBER_STEEPNESS * (fit.detach() - math.log(LEAST_MEMBER))).sigmoid()
    return step + (chance - chance.detach())


def _log_is_real(scenes: Scenes) -> Tensor:
    """`[Q, N, 1]`: the log of the chance that a detection is an object at all, by its score."""
    return functional.logsigmoid(SCORE_STEEPNESS * (scenes.detector_scores - DOUBTFUL_SCORE))[..., None]


def _nearness_weights(parse: Parse, operations: Operations[Tensor]) -> Tensor:
    """`[Q, L, L]`: above 0 if the column's phrase is nearest to the row's, and below 0 if it is farthest."""
    distances = Distances(*operations.distance.unbind(dim=2))
    weights = (parse.links.near * (distances.nearest - distances.farthest))[..., None] * parse.attaches
    return NEARNESS_SCALE * functional.softshrink(weights, LEAST_NEARNESS_WEIGHT)


def _with_link_operations(
    received: Tensor, chosen: Tensor, is_no_link: Tensor, operations: Operations[Tensor]
) -> Tensor:
    """Lets a link to an absent place hold for every object, and turns a negated link around."""
    is_absent = 1 - chosen.amax(dim=1, keepdim=True)
    received = received.lerp(torch.ones_like(received), is_absent * operations.may_be_scene[:, None])
    # One with a weak link is linked, so it must not pass as unlinked too.
    is_unlinked = 1 - members((received + FAILED).log())
    return received.lerp(is_unlinked, operations.is_negated[:, None] * (1 - is_no_link))


def per_pair(by_subjects: Tensor, by_objects: Tensor, reduce: str, batch: VQABatch, scenes: Scenes) -> Tensor:
    """`[P, L]`: for each of `batch.region_pairs`, the "sum" or the "amax" of a value of its relations.

    `by_subjects` `[Q, K, L]` is the value for a pair that runs from a relation's subject to its object, and
    `by_objects` for the other direction.
    """
    assert batch.region_pairs is not None
    assert batch.pair_of_edge is not None
    table = torch.stack([by_subjects, by_objects]).flatten(0, 2)  # [2 * Q * K, L]
    # Like `pair_of_edge`, these list every edge forwards and then every edge backwards.
    rows = torch.cat([scenes.edge_relations, scenes.edge_relations + scenes.relations.numel()])
    pairs = batch.pair_of_edge[: len(rows)]  # There are no rows if the graph is not the scenes' own.
    values = table.index_select(0, rows)
    by_pair = table.new_zeros(batch.region_pairs.size(1), table.size(1))
    if reduce == "sum":
        return by_pair.index_add(0, pairs, values)
    return by_pair.scatter_reduce(0, pairs[:, None].expand_as(values), values, reduce)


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
