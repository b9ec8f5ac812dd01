"""Finds the objects of each phrase, from its conditions and from its links to other phrases' objects.

A *fit* `[Q, N, L]` is the log of the chance that an object is one of a word's phrase.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import GuidedConv, VQABatch

from . import geometry
from .conditions import FAILED, Conditions, behind_without_box, fit_for_sets, members, with_superlative
from .gates import Links
from .operations import Distances, Operations
from .parse import Parse
from .scenes import Scenes

ORDER_MARGIN = 3  # An object must lead by this much on an order's axis, so that none is larger than itself.
LEAST_SQUARED_DISTANCE = 1e-4  # It keeps the gradient of the root finite.

# These are for a contextual model.
DOUBTFUL_SCORE = 0.25  # A detection with this score is real with a chance of a half.
SCORE_STEEPNESS = 25
# A link that holds counts with this power of its strength, so that several weak ones together still hold.
STRENGTH_POWER = 1 / 3
NEARNESS_SCALE = 8  # With this, an object that is 10% further away is not the nearest.
LEAST_NEARNESS_WEIGHT = 0.1  # Smaller weights count as 0.


class Steps(NamedTuple):
    fit: Tensor  # after the last step
    leads: Tensor  # those of `Conditions`, and of any "nearest" or "farthest"
    sent: list[Tensor]  # [R, L] for each step: what each word sent
    edge_weights: Tensor  # [P, L]: how far each word opens each of `batch.region_pairs`


class BoxLinks(NamedTuple):
    """The relations between boxes that each word asks for."""

    pairs: geometry.BoxPairs
    # [Q, BoxRelations, L]: how far the word sends from a relation's source to its target
    from_sources: Tensor
    from_targets: Tensor  # the same, for the other direction


class Follower(NamedTuple):
    """Follows the question's links. It holds the model's weights for that."""

    conv: GuidedConv
    num_steps: int
    no_object_fit: Tensor  # In a plain model, "no object" competes with all the objects, and has this fit.
    falloff: Tensor  # "Near" falls by a factor of e at a distance of 1 / falloff, as a share of each side.

    def follow(
        self,
        conditions: Conditions,
        in_category: Tensor,
        edge_weights: Tensor,
        box_links: BoxLinks | None,
        batch: VQABatch,
        scenes: Scenes,
        parse: Parse,
    ) -> Steps:
        """At each step, every word sends the objects of its phrase along its link. Receiving that message is
        one more condition on the phrase that the word attaches to. So each step resolves one link of a chain.

        `in_category` `[Q, V, L]` says that a label is of the kind that a word names. `edge_weights` `[P, L]`
        is how far a word opens each of `batch.region_pairs`. Only a contextual model has `box_links`.
        """
        order_leads = scenes.ranks @ parse.gates.order_axes.mT
        links = Links(*(each[:, None] for each in parse.links))
        fit_by_labels = conditions.log_passes @ parse.describes
        if box_links:
            fit_by_labels = fit_by_labels + _log_is_real(scenes)
        fit = fit_by_labels
        leads = conditions.leads
        sent = []
        for _ in range(self.num_steps):
            chosen = (
                members(fit_for_sets(fit, leads, scenes))
                if box_links
                else self._one_or_none(fit, leads, scenes)
            )
            sent.append(batch.regions.pack(chosen))
            related = batch.regions.pad(
                self.conv.propagate(batch.region_pairs, x=sent[-1], alpha=edge_weights)
            )[0]
            if box_links:
                by_boxes = box_links.pairs.received(chosen, box_links.from_sources, box_links.from_targets)
                related = torch.maximum(related, by_boxes).clamp(max=1)
            received = (
                links.none  # A word that is no link sets no condition, as if every object had received.
                + links.edge * related
                + links.shared_label * sharing_a_label(chosen, scenes.has_label, in_category)
                + links.order * further_along(chosen, order_leads)
                + links.near * near(chosen, scenes.centres, self.falloff)
            )
            if box_links:
                received = _as_a_set(received, chosen, parse)
                leads = conditions.leads + _leads_by_distance(chosen, box_links.pairs, scenes, parse)
            fit = fit_by_labels + (received + FAILED).clamp(max=1 + FAILED).log() @ parse.attaches
        return Steps(fit, leads, sent, edge_weights)

    def _one_or_none(self, fit: Tensor, leads: Tensor, scenes: Scenes) -> Tensor:
        """A softmax over the objects, in which "no object" takes part too."""
        scores = with_superlative(fit + scenes.padding, leads)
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


def _log_is_real(scenes: Scenes) -> Tensor:
    """`[Q, N, 1]`: the log of the chance that a detection is an object at all, by its score."""
    return functional.logsigmoid(SCORE_STEEPNESS * (scenes.detector_scores - DOUBTFUL_SCORE))[..., None]


def _as_a_set(received: Tensor, chosen: Tensor, parse: Parse) -> Tensor:
    """`[Q, N, L]`: decides for each object whether its link holds, and turns a negated link around.

    A link to a place that the scene lacks, as in "in the kitchen", holds for every object.
    """
    operations: Operations[Tensor] | None = parse.operations
    assert operations is not None
    is_absent = 1 - chosen.amax(dim=1, keepdim=True)
    received = received.lerp(torch.ones_like(received), is_absent * operations.may_be_scene[:, None])
    log_strength = (received + FAILED).log()
    holds = members(log_strength)
    is_negated = operations.is_negated * (1 - parse.links.none)
    return (holds * (STRENGTH_POWER * log_strength).exp()).lerp(1 - holds, is_negated[:, None])


def _leads_by_distance(chosen: Tensor, pairs: geometry.BoxPairs, scenes: Scenes, parse: Parse) -> Tensor:
    """`[Q, N, L]`: leads for a phrase that is "nearest to" or "farthest from" what a link has `chosen`."""
    assert parse.operations is not None
    distances = Distances(*parse.operations.distance.unbind(dim=2))
    weights = (parse.links.near * (distances.nearest - distances.farthest))[..., None] * parse.attaches
    weights = NEARNESS_SCALE * functional.softshrink(weights, LEAST_NEARNESS_WEIGHT)
    return pairs.log_nearness(chosen) @ weights + behind_without_box(weights.abs().sum(dim=1), scenes)


def per_pair(
    from_sources: Tensor, from_targets: Tensor, reduce: str, batch: VQABatch, scenes: Scenes
) -> Tensor:
    """`[P, L]`: for each of `batch.region_pairs`, the "sum" or the "amax" of a value of its relations.

    `from_sources` `[Q, K, L]` is the value for a pair that runs from a relation's source to its target, and
    `from_targets` for the other direction.
    """
    assert batch.region_pairs is not None
    assert batch.pair_of_edge is not None
    table = torch.stack([from_sources, from_targets]).flatten(0, 2)  # [2 * Q * K, L]
    # Like `pair_of_edge`, these list every edge forwards and then every edge backwards.
    rows = torch.cat([scenes.edge_relations, scenes.edge_relations + scenes.relations.numel()])
    pairs = batch.pair_of_edge[: len(rows)]  # There are no rows if the graph is not the scenes' own.
    values = table.index_select(0, rows)
    by_pair = table.new_zeros(batch.region_pairs.size(1), table.size(1))
    if reduce == "sum":
        return by_pair.index_add(0, pairs, values)
    return by_pair.scatter_reduce(0, pairs[:, None].expand_as(values), values, reduce)


# The three links that need no edge. Each takes `chosen` [Q, N, L], which is what each word sends, and returns
# how far each object is linked to that, from 0 to 1. The last two average over `chosen`, so they suit one
# object. A contextual model, which sends sets, gets order from the boxes instead, and has a falloff of 0.


def sharing_a_label(chosen: Tensor, has_label: Tensor, in_category: Tensor) -> Tensor:
    """The other objects that share a label with the chosen one, of the word's category `[Q, V, L]`."""
    its_labels = in_category * (has_label.mT @ chosen)
    with_itself = (has_label @ in_category) * chosen
    return (has_label @ its_labels - with_itself).clamp(0, 1)


def further_along(chosen: Tensor, leads: Tensor) -> Tensor:
    """The objects whose `leads` `[Q, N, L]` are greater than the chosen one's."""
    its_lead = (chosen * leads).sum(dim=1, keepdim=True)
    return (leads - its_lead - ORDER_MARGIN).sigmoid()


def near(chosen: Tensor, centres: Tensor, falloff: Tensor) -> Tensor:
    """The other objects, by their distance from the chosen one. Two chosen count as their middle."""
    its_centre = centres.mT @ chosen
    squares = centres.square().sum(dim=2, keepdim=True) + its_centre.square().sum(dim=1, keepdim=True)
    distances = (functional.relu(squares - 2 * centres @ its_centre) + LEAST_SQUARED_DISTANCE).sqrt()
    return (-falloff * distances).exp() * (1 - chosen).square()
