"""What PyG's users expect of any layer, held for both of ours."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import coalesce, to_torch_coo_tensor, to_torch_csc_tensor, to_torch_csr_tensor

from dcgcn_pyg import DCGCNConv, GuidedConv
from tests.nn.reference import random_edges, randomised

TYPES = 100  # Enough for GuidedConv to compute only the types in use.


def dcgcn(width=8, **options):
    return DCGCNConv(width, 8, heads=2, **options)


@pytest.fixture(
    params=[dcgcn, partial(dcgcn, backend="scatter"), GuidedConv], ids=["fused", "scatter", "guided"]
)
def layer(request):
    """Builds a layer that takes nodes `[N, 8]`."""
    return lambda width=8, **options: request.param(width, **options)


@pytest.fixture
def graph():
    """Nine nodes, of which the last has no edge."""
    return torch.randn(9, 8), coalesce(random_edges(8, 8, 30))


def own_inputs(conv, edges):
    """The keywords that this layer needs beside the graph, the same at each call."""
    keywords = {"edge_type": torch.arange(edges.size(1)) % 3} if conv.num_relations else {}
    if isinstance(conv, GuidedConv):
        dtype = conv.lin_steer.weight.dtype
        keywords["instruction"] = torch.arange(64.0).sin().view(1, 8, 8).to(dtype)
    return keywords


def call(conv, x, edges, **keywords):
    return conv(x, edges, **own_inputs(conv, edges), **keywords)


def test_reset_changes_every_parameter(layer):
    conv = randomised(layer(edge_dim=3, num_relations=2))
    assert isinstance(conv, MessagePassing)
    before = copy.deepcopy(conv.state_dict())
    conv.reset_parameters()
    assert not any(torch.equal(before[name], value) for name, value in conv.state_dict().items())


def test_pyg_generated_propagate_from_its_template(layer):
    conv = layer()
    assert conv.propagate.__module__.endswith(f"{type(conv).__name__}_propagate")


@pytest.mark.parametrize(("width", "edge_dim"), [(-1, -1), (-1, 3), (8, -1)])
def test_a_lazy_layer_becomes_the_eager_one(layer, graph, width, edge_dim):
    edge_attr = torch.randn(graph[1].size(1), 3)
    lazy = layer(width, edge_dim=edge_dim, num_relations=TYPES)
    lazy.reset_parameters()
    unused = layer(width, edge_dim=edge_dim, num_relations=TYPES)
    unused.load_state_dict(lazy.state_dict())
    out = call(lazy, *graph, edge_attr=edge_attr)
    for other in (layer(edge_dim=3, num_relations=TYPES), unused):
        other.load_state_dict(lazy.state_dict())
        torch.testing.assert_close(call(other, *graph, edge_attr=edge_attr), out)


def test_flat_edge_attr(layer, graph):
    conv, weights = layer(edge_dim=1), torch.rand(graph[1].size(1))
    assert torch.equal(call(conv, *graph, edge_attr=weights), call(conv, *graph, edge_attr=weights[:, None]))


@pytest.mark.parametrize(("sources", "targets"), [(5, 7), (7, 5)])
def test_a_bipartite_graph_equals_its_two_sides_joined(layer, sources, targets):
    x, edges = torch.randn(sources + targets, 8), random_edges(sources, targets - 1, 20)
    conv, reversed_flow, pair = layer(), layer(flow="target_to_source"), x.split([sources, targets])
    reversed_flow.load_state_dict(conv.state_dict())
    joined = call(conv, x, edges + torch.tensor([[0], [sources]]))[sources:]
    torch.testing.assert_close(call(conv, pair, edges), joined)
    torch.testing.assert_close(call(reversed_flow, pair, edges.flip(0)), joined)


@pytest.mark.parametrize("order", [None, "row", "col"])
@pytest.mark.parametrize("size", [None, (9, 9)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_edge_index_class(layer, graph, order, size, dtype):
    (x, edges), conv = graph, layer()
    edges = edges[:, edges[1].argsort()] if order == "col" else edges
    forms = edges, EdgeIndex(edges.to(dtype), sort_order=order, sparse_size=size)
    outs = [call(conv, x.requires_grad_(), form) for form in forms]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in outs))


@pytest.mark.parametrize("to_sparse", [to_torch_coo_tensor, to_torch_csr_tensor, to_torch_csc_tensor, None])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_adjacency_comes_transposed_with_its_values(layer, to_sparse):
    if to_sparse is None:
        sparse = pytest.importorskip(
            "torch_sparse", reason="torch-sparse is optional, and builds from source"
        )
    x, edges = (torch.randn(5, 8), torch.randn(7, 8)), coalesce(random_edges(5, 6, 20))
    conv, values = layer(edge_dim=1), torch.rand(edges.size(1))
    expected, (_, alpha) = call(conv, x, edges, edge_attr=values, return_attention_weights=True)
    adjacency = (to_sparse or sparse.SparseTensor.from_edge_index)(edges.flip(0), values, (7, 5))
    out, weights = call(conv, x, adjacency, return_attention_weights=True)
    torch.testing.assert_close(out, expected)
    weights = weights[0] if to_sparse else weights
    torch.testing.assert_close(weights.detach().to_dense()[edges[1], edges[0]], alpha)


def test_false_returns_no_weights(layer, graph):
    assert isinstance(call(layer(), *graph, return_attention_weights=False), Tensor)


class Net(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return call(self.conv, x, edge_index)


def explain(conv, algorithm, graph):
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    return Explainer(Net(conv), algorithm, "model", task, edge_mask_type="object")(*graph).edge_mask


def test_attention_explainer_sees_alpha(layer, graph):
    conv = layer()
    _, (_, alpha) = call(conv, *graph, return_attention_weights=True)
    torch.testing.assert_close(explain(conv, AttentionExplainer(), graph), alpha.amax(dim=1))


def test_mask_explainer_trains_its_mask_and_leaves_the_layer_as_it_was(layer, graph):
    conv = layer()
    conv.out_act = nn.Identity()  # A ReLU could leave an edge without a gradient.
    before = call(conv, *graph)
    # The explainer zeroes the edges whose mask got no gradient.
    assert (explain(conv, GNNExplainer(epochs=3), graph) > 0).all()
    assert torch.equal(call(conv, *graph), before)


def test_a_hook_on_message_is_obeyed(layer, graph):
    conv, (x, edges) = layer(), graph
    alone = call(conv, x, edges[:, :0])
    conv.register_message_forward_hook(lambda module, inputs, out: 0 * out)
    assert torch.equal(call(conv, x, edges), alone)


def test_compiles_whole_and_once(layer):
    conv = randomised(layer(edge_dim=3, num_relations=TYPES))
    compiler = "inductor" if getattr(conv, "backend", None) == "auto" else "aot_eager"
    if isinstance(conv, GuidedConv):
        conv = GuidedConv(8, edge_dim=3, num_relations=TYPES, trait_channels=4)
    torch.compiler.reset()
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend=compiler)
    for stance, nodes, count, graphs, slots in (
        ("default", 7, 20, 6, 5),
        ("fail_on_recompile", 11, 37, 2, 9),
    ):
        x = torch.randn(nodes, slots if isinstance(conv, GuidedConv) else 8)
        keywords = {"edge_attr": torch.randn(count, 3), "edge_type": torch.randint(TYPES, (count,))}
        if isinstance(conv, GuidedConv):
            keywords |= {"instruction": torch.randn(graphs, slots, 8), "traits": torch.randn(nodes, 4)}
            keywords |= {"batch": torch.randint(graphs, (nodes,)), "label_edge": torch.randperm(count)}
        edges = random_edges(nodes, nodes, count)
        with torch.compiler.set_stance(stance):
            outs = compiled(x, edges, **keywords), conv(x, edges, **keywords)
        torch.testing.assert_close(*outs)
        torch.testing.assert_close(
            *(torch.autograd.grad(out.square().sum(), conv.parameters()) for out in outs)
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_the_weights_in_float32(layer, graph, dtype):
    conv = layer(num_relations=TYPES)
    with torch.autocast("cpu", dtype):
        out, (_, alpha) = call(conv, *graph, return_attention_weights=True)
    out.sum().backward()
    assert alpha.dtype == torch.float32
    torch.testing.assert_close(out, call(conv, *graph), atol=0.05, rtol=0.02)
    assert all(value.grad.isfinite().all() for value in conv.parameters())


def test_a_layer_cast_to_half_answers_in_half(layer, graph):
    conv, (x, edges) = layer(num_relations=TYPES), graph
    expected = call(conv, x, edges).half()
    torch.testing.assert_close(call(conv.half(), x.half(), edges), expected, atol=0.02, rtol=0.02)


def test_deepcopy_and_pickle(layer, graph):
    conv = layer(-1)
    out = call(conv, *graph)
    for other in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert torch.equal(call(other, *graph), out)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_and_torch_func_are_right(layer, graph):
    (x, edges), conv = graph, layer(edge_dim=1, num_relations=TYPES)
    attr, tangent = torch.randn(2, edges.size(1))

    def convolve(attr):
        return call(conv, x, edges, edge_attr=attr)

    jacobian = torch.autograd.functional.jacobian(convolve, attr)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(convolve(forward_ad.make_dual(attr, tangent))).tangent
    torch.testing.assert_close(found, jacobian @ tangent)
    torch.testing.assert_close(
        torch.func.grad(lambda attr: convolve(attr).sum())(attr), jacobian.sum(dim=(0, 1))
    )
