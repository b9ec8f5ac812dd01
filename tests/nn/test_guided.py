"""`GuidedConv` against its equations, and both layers under `MessagePassing`'s arguments."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcgcn_pyg import DCGCNConv, GuidedConv
from tests.nn.reference import dense_guided_layer, random_edges


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(1, 2), (5, 2), (5, 2, 3)]),
    edges=st.integers(0, 12),
    types=st.sampled_from([None, 3]),
    edge_dim=st.sampled_from([None, 2]),
    compares=st.booleans(),
    shared=st.booleans(),
    weighting=st.sampled_from(["sigmoid", "softmax"]),
    kernel=st.booleans(),
)
def test_values_and_gradients_follow_the_equations(
    seed, shape, edges, types, edge_dim, compares, shared, weighting, kernel
):
    torch.manual_seed(seed)
    conv = GuidedConv(
        5, num_relations=types, edge_dim=edge_dim, trait_channels=6 * compares, weighting=weighting
    )
    conv, nodes, labels = conv.double(), shape[0], 2 * edges if shared else edges
    sizes = shape, (nodes, 6), (2, 2, 5), (labels, 2)
    x, traits, instruction, attr = leaves = [torch.randn(size).double().requires_grad_() for size in sizes]
    inputs = x, random_edges(nodes, nodes, edges), instruction, torch.randint(2, (nodes,))
    options = {
        "edge_type": types and torch.randint(types, (labels,)),
        "edge_attr": edge_dim and attr,
        "label_edge": torch.randint(max(edges, 1), (labels,)) if shared else None,
        "traits": traits if compares else None,
    }
    with patch("dcgcn_pyg.nn.sparse.needs_standard_operators", lambda: not kernel):
        found, (_, alpha) = conv(*inputs, **options, return_attention_weights=True)
    true = dense_guided_layer(dict(conv.named_parameters()), *inputs, **options, weighting=weighting)
    torch.testing.assert_close((found, alpha), true)
    leaves, direction = [*leaves, *conv.parameters()], torch.randn_like(found)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, leaves, direction, materialize_grads=True) for out in (found, true[0]))
    )


@pytest.mark.parametrize(("weighting", "ratio"), [("sigmoid", 3), ("softmax", 1)])
def test_sigmoid_weights_keep_a_count_and_softmax_loses_it(weighting, ratio):
    conv, x, instruction = GuidedConv(8, weighting=weighting), torch.ones(4, 2), torch.randn(1, 8)
    one, three = torch.tensor([[1], [0]]), torch.tensor([[1, 2, 3], [0, 0, 0]])
    torch.testing.assert_close(ratio * conv(x, one, instruction), conv(x, three, instruction))


def test_compiling():
    conv, inputs = (
        GuidedConv(4, num_relations=2),
        (torch.randn(4, 3), random_edges(4, 4, 6), torch.randn(1, 3, 4)),
    )
    compiled, types = torch.compile(conv, fullgraph=True, backend="eager"), torch.randint(2, (6,))
    torch.testing.assert_close(compiled(*inputs, edge_type=types), conv(*inputs, edge_type=types))


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"edge_index": torch.tensor([[0], [2]])}, IndexError),
        ({"batch": torch.tensor([0, 1])}, IndexError),
        ({"edge_type": torch.tensor([3])}, IndexError),
        ({"label_edge": torch.tensor([-1])}, IndexError),
        ({"edge_type": None}, ValueError),
        ({"edge_attr": torch.ones(1, 1)}, ValueError),
        ({"instruction": torch.ones(1, 3, 4)}, ValueError),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(wrong, error):
    right = {
        "edge_index": torch.tensor([[0], [1]]),
        "instruction": torch.ones(1, 4),
        "edge_type": torch.tensor([2]),
    }
    with pytest.raises(error, match=next(iter(wrong))):
        GuidedConv(4, num_relations=3)(torch.ones(2, 4), **right | wrong)


def convolved(layer, edges, backend="auto", **options):
    torch.manual_seed(0)
    x, types = torch.randn(5, 8), torch.arange(edges.size(1)) % 3
    own = {"heads": 2, "backend": backend} if layer is DCGCNConv else {}
    conv = layer(8, num_relations=3, **own, **options)
    return conv(x, edges, *[torch.randn(1, 8)] * (layer is GuidedConv), edge_type=types)


@pytest.mark.parametrize("layer", [DCGCNConv, GuidedConv])
class TestMessagePassingArguments:
    @pytest.mark.parametrize(
        "options",
        [{"node_dim": -2}, {"decomposed_layers": 2}, {"aggr": "sum"}, {"flow": "target_to_source"}],
        ids=str,
    )
    def test_these_change_no_value_on_any_path(self, layer, options):
        edges = random_edges(5, 5, 9)
        given = edges.flip(0) if "flow" in options else edges
        for backend in ("auto", "scatter"):
            torch.testing.assert_close(convolved(layer, given, backend, **options), convolved(layer, edges))

    @pytest.mark.parametrize(
        "options", [{"aggr": "max"}, {"aggr": ["mean", "max"], "aggr_kwargs": {"mode": "sum"}}], ids=str
    )
    def test_another_aggregation_is_used(self, layer, options):
        edges = random_edges(5, 5, 9)
        assert not torch.allclose(convolved(layer, edges, **options), convolved(layer, edges))

    @pytest.mark.parametrize(
        "options", [{"node_dim": 1}, {"node_dim": -1}, {"aggr": ["mean", "max"]}, {"aggr": None}], ids=str
    )
    def test_the_constructor_refuses_the_rest(self, layer, options):
        with pytest.raises(ValueError, match=next(iter(options))):
            layer(8, **options)


@pytest.mark.parametrize("options", [{"aggr": "max"}, {"flow": "target_to_source"}], ids=str)
def test_the_fused_back_end_refuses_what_it_lacks_at_once(options):
    with pytest.raises(ValueError, match="auto"):
        DCGCNConv(8, backend="fused", **options)
