"""The photo reasoner's messages, against a sum over every assignment of detections to phrases."""

import math
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcgcn_pyg import Link, Order, Phrase, Plan
from dcgcn_pyg.models.advisers import geometry
from dcgcn_pyg.models.advisers.reasoner import FIRST_STEEPNESS, LEAST_TRUTH, RELATIONS, Reasoner
from dcgcn_pyg.models.advisers.soft_scene import Detections, Matches
from dcgcn_pyg.models.advisers.trees import Trees

DETECTIONS = 4
CERTAIN = 50.0  # the logit that each phrase's thing is in the photo


def chain(sign):
    """A cup that is left of (or right of) a lamp above a sofa, and near a book."""
    lamp = Phrase(("lamp",), links=(Link("order", Phrase(("sofa",)), "above", Order("y", -1)),))
    links = (
        Link("order", lamp, "left of", Order("x", sign, is_tested=True)),
        Link("near", Phrase(("book",)), "near"),
    )
    return Trees.of([Plan("claim", Phrase(("cup",), links=links), is_definite=True)])


def random_scene(seed):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(DETECTIONS, 2, 2, generator=generator, dtype=torch.float64).sort(dim=1).values
    return corners.flatten(1), 2 * torch.randn(4, DETECTIONS, generator=generator, dtype=torch.float64)


def reasoning_about(trees, boxes, scores):
    nothing = torch.zeros(1, DETECTIONS, 0)
    detections = Detections(
        torch.ones(1, DETECTIONS, dtype=torch.bool), boxes[None], nothing, nothing, nothing
    )
    return Reasoner().double()(trees, detections, Matches(scores, torch.full_like(scores, CERTAIN)))


def fit(link, box, other):
    """How well the receiver's `box` lies to the sender's."""
    reasoner, order = Reasoner().double(), link.order
    row = RELATIONS.index(order.axis if order else link.relation)
    closeness = (
        torch.stack(geometry.pairs(box, other)) @ reasoner.closeness[row] + reasoner.closeness_bias[row]
    )
    if not order:
        return closeness.sigmoid().item()
    axis = "xy".index(order.axis)
    lead = order.sign * (box[axis::2].mean() - other[axis::2].mean())
    return (
        closeness.sigmoid() * (LEAST_TRUTH + (1 - LEAST_TRUTH) * (FIRST_STEEPNESS * lead).sigmoid())
    ).item()


def weights_by_subject(trees, boxes, scores):
    pairs = list(product(range(DETECTIONS), repeat=2))
    fits = [{(i, j): (i != j) * fit(edge.link, boxes[i], boxes[j]) for i, j in pairs} for edge in trees.edges]
    weights = torch.zeros(DETECTIONS, dtype=torch.float64)
    for chosen in product(range(DETECTIONS), repeat=len(trees.phrases)):
        shown = math.prod(scores[phrase, region].exp() for phrase, region in enumerate(chosen))
        lying = math.prod(
            own[chosen[edge.receiver], chosen[edge.sender]]
            for edge, own in zip(trees.edges, fits, strict=True)
        )
        weights[chosen[0]] += shown * lying
    return weights


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_messages_sum_over_all_assignments(seed):
    scene = random_scene(seed)
    asked, opposite = (weights_by_subject(chain(sign), *scene) for sign in (-1, 1))
    reasoning = reasoning_about(chain(-1), *scene)
    torch.testing.assert_close(reasoning.direction[0], (asked.sum() / opposite.sum()).log())
    torch.testing.assert_close(reasoning.subject[0].exp(), (asked + opposite) / (asked + opposite).sum())


@given(st.integers(0, 10**6))
@torch.no_grad()
def test_the_opposite_question_and_the_mirrored_photo_get_the_opposite_odds(seed):
    boxes, scores = random_scene(seed)
    mirrored = torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], dim=1)
    odds = reasoning_about(chain(-1), boxes, scores).direction
    torch.testing.assert_close(reasoning_about(chain(1), boxes, scores).direction, -odds)
    torch.testing.assert_close(reasoning_about(chain(-1), mirrored, scores).direction, -odds)


def test_how_two_boxes_lie():
    small, large = torch.tensor([0.1, 0.5, 0.3, 0.7]), torch.tensor([0.2, 0.4, 0.6, 0.8])
    expected = [1, 0, 0.2, 0, 0.5, 1, 0.5, 0.125, 0.02 / 0.18, -0.6, 0, math.tanh(-1.2)]
    assert torch.stack(geometry.pairs(small, large)).tolist() == pytest.approx(expected, abs=1e-5)
