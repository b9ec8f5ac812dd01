"""What PyG's users expect of `DCGCNConv`, beyond what `test_layers_in_pyg.py` holds for both layers."""

import copy
import io

import pytest
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex
from torch_geometric.nn import to_hetero
from torch_geometric.utils import coalesce

from dcgcn_pyg import DCGCNConv
from tests.nn.reference import assert_matches_paper, random_edges

both = pytest.mark.parametrize("backend", ["scatter", "fused"])


@pytest.fixture
def graph():
    """Nine nodes, of which the last has no edge."""
    return torch.randn(9, 8), coalesce(random_edges(8, 8, 30))


def with_backend(conv, backend):
    other = copy.deepcopy(conv)
    other.backend = backend
    return other


def test_repr():
    assert repr(DCGCNConv(8, 32, heads=2, edge_dim=3)) == "DCGCNConv(8, 32, heads=2)"


def test_pyg_generated_propagate_from_its_templates():
    conv = DCGCNConv(4)
    assert conv.propagate.__module__.endswith("DCGCNConv_propagate")
    assert conv.edge_updater.__module__.endswith("DCGCNConv_edge_updater")


@both
@pytest.mark.parametrize("in_channels", [-1, (-1, -1)])
@pytest.mark.parametrize("width", [8, 6])
def test_a_lazy_layer_becomes_the_eager_one(graph, backend, in_channels, width):
    x, edges = graph
    edge_attr = torch.randn(edges.size(1), 3)
    lazy, unused = (DCGCNConv(in_channels, width, edge_dim=-1, backend=backend) for _ in range(2))
    out = lazy(x, edges, edge_attr)
    for other in (DCGCNConv(8, width, edge_dim=3), unused):
        other.load_state_dict(lazy.state_dict())
        torch.testing.assert_close(other(x, edges, edge_attr), out)


def test_a_sorted_edge_index_is_sorted_once_for_all_layers(graph):
    x, edges = graph
    edges, conv = EdgeIndex(edges, sort_order="row", sparse_size=(9, 9)), DCGCNConv(8)
    with torch.profiler.profile() as profile:
        conv(conv(conv(x, edges), edges), edges).sum().backward()
    calls = {event.key: event.count for event in profile.key_averages()}
    assert (calls["aten::sort"], calls["dcgcn::attend"], calls.get("dcgcn::group_edges")) == (1, 3, None)


def test_keywords_reach_message_passing(graph):
    x, edges = graph
    conv, reversed_flow = DCGCNConv(8), DCGCNConv(8, flow="target_to_source")
    reversed_flow.load_state_dict(conv.state_dict())
    torch.testing.assert_close(reversed_flow((x, x[:8]), edges.flip(0)), conv((x, x[:8]), edges))
    mean = DCGCNConv(8, aggr="mean", residual=False, out_act=None)
    total = DCGCNConv(8, residual=False, out_act=None)
    mean.load_state_dict(total.state_dict())
    degree = edges[1].bincount(minlength=9).clamp(min=1)[:, None]
    torch.testing.assert_close(mean(x, edges), total(x, edges) / degree)


def test_to_hetero():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = DCGCNConv((-1, -1), 8, heads=2)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    writes, cites = ("author", "writes", "paper"), ("paper", "credits", "author")
    model = to_hetero(Net(), (["author", "paper"], [writes, cites]))
    x = {"author": torch.randn(4, 8), "paper": torch.randn(6, 5)}
    edges = {writes: random_edges(4, 6, 9), cites: random_edges(6, 4, 9)}
    out = model(x, edges)
    to_papers = model.conv["__".join(writes)]
    torch.testing.assert_close(out["paper"], to_papers((x["author"], x["paper"]), edges[writes]))
    assert out["author"].shape == (4, 8)
    assert_matches_paper(to_papers, (x["author"], x["paper"]), edges[writes])


def test_hooks_and_subclasses_take_scatter(graph):
    class Silent(DCGCNConv):
        def message(self, value_j: Tensor, alpha: Tensor) -> Tensor:
            return 0 * value_j

    hooked = DCGCNConv(8)
    hooked.register_message_forward_hook(lambda module, inputs, out: 0 * out)
    for conv in (hooked, Silent(8)):
        assert torch.equal(conv(*graph), graph[0].relu())
        conv.backend = "fused"
        with pytest.raises(RuntimeError, match="cannot serve"):
            conv(*graph)


def test_another_activation_takes_scatter(graph):
    conv = DCGCNConv(8, act="tanh")
    assert torch.equal(conv(*graph), with_backend(conv, "scatter")(*graph))
    with pytest.raises(RuntimeError, match="activation"):
        with_backend(conv, "fused")(*graph)


class Wrapper(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None) -> list[Tensor]:
        out, (_, alpha) = self.conv((x, x), edge_index, edge_attr, return_attention_weights=True)
        return [self.conv(x, edge_index, edge_attr), out, alpha]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("width", "edge_dim"), [(8, None), (6, 2)])
def test_torchscript(graph, width, edge_dim):
    inputs = *graph, edge_dim and torch.randn(graph[1].size(1), edge_dim)
    model, file = Wrapper(DCGCNConv(8, width, heads=2, edge_dim=edge_dim)), io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(*inputs), model(*inputs))
    model.conv.backend = "fused"
    with pytest.raises(torch.jit.Error, match="cannot serve TorchScript"):
        torch.jit.script(model)(*inputs)


@both
def test_a_layer_cast_to_half(graph, backend):
    x, edges = graph
    assert_matches_paper(DCGCNConv(8, backend=backend).half(), x.half(), edges, tolerance=0.02)


def test_double_backward_is_right_or_refused(graph):
    x, edges = graph[0].double().requires_grad_(), graph[1]
    conv = DCGCNConv(8).double()
    assert torch.autograd.gradgradcheck(lambda x: with_backend(conv, "scatter")(x, edges), x, fast_mode=True)
    (gradient,) = torch.autograd.grad(conv(x, edges).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match='backend="scatter"'):
        gradient.square().sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_and_torch_func_are_right(graph):
    x, edges = graph
    conv, tangent = DCGCNConv(8), torch.randn_like(x)
    jacobian = torch.autograd.functional.jacobian(lambda x: conv(x, edges), x)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(conv(forward_ad.make_dual(x, tangent), edges)).tangent
    torch.testing.assert_close(found, (jacobian * tangent).sum(dim=(2, 3)))
    torch.testing.assert_close(torch.func.grad(lambda x: conv(x, edges).sum())(x), jacobian.sum(dim=(0, 1)))
