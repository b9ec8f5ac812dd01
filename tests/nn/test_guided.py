"""`GuidedConv` against its equations, and both layers under `MessagePassing`'s arguments."""

import io
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor, nn
from torch_geometric.nn import to_hetero

from dcgcn_pyg import DCGCNConv, GuidedConv
from tests.nn.reference import dense_guided_layer, random_edges


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(1, 2), (5, 2), (5, 2, 3)]),
    edges=st.integers(0, 12),
    types=st.sampled_from([None, 3, 200]),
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


@pytest.mark.parametrize("shape", [(6,), (6, 3)])
def test_edge_bias_joins_the_score(shape):
    conv, bias = GuidedConv(4), -torch.rand(shape)
    for weight in conv.parameters():
        nn.init.zeros_(weight)
    inputs = torch.ones(4, 3), random_edges(4, 4, 6), torch.ones(1, 3, 4)
    _, (_, alpha) = conv(*inputs, edge_bias=bias, return_attention_weights=True)
    torch.testing.assert_close(alpha, bias.view(6, -1).sigmoid().expand(6, 3))
    with pytest.raises(ValueError, match="edge_bias"):
        conv(*inputs, edge_bias=bias[:1])


def test_several_graphs_need_a_batch():
    with pytest.raises(ValueError, match="2 graphs: give batch"):
        GuidedConv(4)(torch.ones(6, 3), random_edges(6, 6, 9), torch.ones(2, 3, 4))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_to_hetero_gives_an_edge_the_instruction_of_its_target(flow):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GuidedConv(-1, trait_channels=-1, weighting="softmax")

        def forward(self, x, edge_index, words, batch, traits):
            return self.conv(x, edge_index, words, batch, traits=traits)

    there, back = ("a", "to", "b"), ("b", "to", "a")
    model = to_hetero(Net(), (["a", "b"], [there, back]))
    x, batch, traits = whole = torch.randn(10, 3), torch.randint(2, (10,)), torch.randn(10, 5)
    sides = [{"a": each[:4], "b": each[4:]} for each in whole]
    edges = {there: random_edges(4, 6, 9), back: random_edges(6, 4, 9)}
    words = {"a": torch.randn(2, 3, 7), "b": torch.randn(2, 3, 7)}
    out = model(sides[0], edges, words, *sides[1:])

    conv = GuidedConv(7, trait_channels=5, weighting="softmax", flow=flow)
    conv.load_state_dict(model.conv["__".join(there)].state_dict())
    joined = edges[there] + torch.tensor([[0], [4]])
    true, _ = dense_guided_layer(
        {name: value.double() for name, value in conv.named_parameters()},
        *(x.double(), joined, words["b"].double(), batch),
        weighting="softmax",
        traits=traits.double(),
    )
    given = edges[there].flip(0) if flow == "target_to_source" else edges[there]
    direct = conv((x[:4], x[4:]), given, words["b"], batch[4:], traits=(traits[:4], traits[4:]))
    for found in (out["b"], direct):
        torch.testing.assert_close(found, true[4:].float())


class Wrapper(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, edges: Tensor, words: Tensor, types: Tensor, attr: Tensor) -> list[Tensor]:
        out, (_, alpha) = self.conv((x, x), edges, words, None, types, attr, None, x, True)
        return [self.conv(x, edges, words, edge_type=types, edge_attr=attr, traits=(x, x)), out, alpha]


@pytest.fixture
def wrapped():
    model = Wrapper(GuidedConv(4, num_relations=99, edge_dim=1, trait_channels=3)).double()
    x, words, attr = (torch.randn(size).double().requires_grad_() for size in ((5, 3), (1, 3, 4), (9,)))
    return model, (x, random_edges(5, 5, 9), words, torch.randint(99, (9,)), attr)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript(wrapped):
    (model, inputs), file = wrapped, io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(*inputs), model(*inputs))


def test_double_backward(wrapped):
    model, inputs = wrapped
    assert torch.autograd.gradgradcheck(lambda *inputs: model(*inputs)[0], inputs, fast_mode=True)


def test_it_computes_only_the_types_in_use_unless_a_hook_watches(wrapped):
    (model, inputs), shapes = wrapped, []
    with patch.object(model.conv.lin_steer, "forward", side_effect=AssertionError):
        expected = model(*inputs)
    model.conv.lin_steer.register_forward_hook(lambda module, inputs, out: shapes.append(out.shape))
    torch.testing.assert_close(model(*inputs), expected)
    assert shapes == 2 * [(1, 3, 109)]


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
