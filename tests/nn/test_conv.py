"""Both back ends against the paper's equations."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex

from dcgcn_pyg import DCGCNConv
from dcgcn_pyg.nn.kernels import cpu
from tests.nn.reference import assert_matches_paper, random_edges, randomised

both = pytest.mark.parametrize("backend", ["scatter", "fused"])
NO_EDGES = torch.zeros(2, 0, dtype=torch.long)


@both
def test_a_case_worked_by_hand(backend):
    conv = DCGCNConv(1, bias=False, backend=backend)
    weights = {"lin_target": -1.0, "lin_source": 1.0, "lin_value": 2.0}
    state = {f"{name}.weight": torch.tensor([[value]]) for name, value in weights.items()}
    conv.load_state_dict(state | {"att": torch.tensor([[[math.log(3)]]])})
    # Node 0 scores node 1 at relu(2 - 1) * log 3 and node 2 at relu(-4 - 1) = 0: weights 3/4 and 1/4.
    x, edges = torch.tensor([[1.0], [2.0], [-4.0]]), torch.tensor([[2, 1], [0, 0]])
    out, (_, alpha) = conv(x, edges, return_attention_weights=True)
    assert alpha.flatten().tolist() == pytest.approx([0.25, 0.75])
    assert out.flatten().tolist() == pytest.approx([1 + 0.75 * 4 - 0.25 * 8, 2, 0])


@both
@given(
    seed=st.integers(0, 999),
    nodes=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    widths=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    edges=st.integers(0, 40),
    heads=st.integers(1, 3),
    channels=st.sampled_from([1, 3, 8, 17, 67]),
    edge_dim=st.sampled_from([None, 1, 3]),
    options=st.fixed_dictionaries(
        {"residual": st.booleans(), "bias": st.booleans(), "act": st.sampled_from(["relu", "leaky_relu"])}
    ),
)
def test_any_graph_matches_the_paper(backend, seed, nodes, widths, edges, heads, channels, edge_dim, options):
    torch.manual_seed(seed)
    conv = DCGCNConv(widths, heads * channels, heads=heads, edge_dim=edge_dim, backend=backend, **options)
    x = tuple(torch.randn(count, width).double() for count, width in zip(nodes, widths, strict=True))
    edge_attr = edge_dim and torch.randn(edges, edge_dim).relu().double()
    assert_matches_paper(
        randomised(conv).double(), x, random_edges(*nodes, edges), edge_attr, tolerance=1e-10
    )


@both
@given(
    seed=st.integers(0, 999),
    edges=st.integers(0, 40),
    relations=st.integers(1, 6),
    heads=st.integers(1, 3),
    channels=st.sampled_from([1, 8, 35]),
    edge_dim=st.sampled_from([None, 2]),
    act=st.sampled_from(["relu", "leaky_relu"]),
)
def test_typed_edges_match_the_equations(backend, seed, edges, relations, heads, channels, edge_dim, act):
    torch.manual_seed(seed)
    options = {"heads": heads, "edge_dim": edge_dim, "num_relations": relations, "act": act}
    conv = randomised(DCGCNConv(5, heads * channels, backend=backend, **options)).double()
    x, edge_attr = torch.randn(7, 5).double(), edge_dim and torch.randn(edges, edge_dim).double()
    assert_matches_paper(
        conv, x, random_edges(7, 7, edges), edge_attr, 1e-10, torch.randint(relations, (edges,))
    )


@both
def test_wrong_types_are_named(backend):
    x, edges, conv = torch.randn(4, 3), random_edges(4, 4, 2), DCGCNConv(3, num_relations=2, backend=backend)
    for types in ([0, 2], [-1, 0]):
        with pytest.raises(IndexError, match="out of range for num_relations=2"):
            conv(x, edges, edge_type=torch.tensor(types))
    for types in (torch.tensor([0]), torch.zeros(2)):
        with pytest.raises(ValueError, match=r"edge_type must be \[2\]"):
            conv(x, edges, edge_type=types)
    for layer, types in ((conv, None), (DCGCNConv(3, backend=backend), torch.tensor([0, 0]))):
        with pytest.raises(ValueError, match="num_relations"):
            layer(x, edges, edge_type=types)


@both
@pytest.mark.parametrize("width", [1, 7, 130])
def test_float32_with_strided_input(backend, width):
    x, edges = (
        torch.randn(2 * width, 24).t()[::2, ::2],
        random_edges(12, 12, 120).t().contiguous().t()[:, ::2],
    )
    assert not x.is_contiguous()
    assert not edges.is_contiguous()
    assert_matches_paper(randomised(DCGCNConv(width, backend=backend)), x, edges)


@pytest.mark.parametrize("edge_dim", [None, 2])
def test_threads_match_the_paper(monkeypatch, two_threads, edge_dim):
    monkeypatch.setattr(cpu, "ELEMENTS_PER_THREAD", 1)
    conv = randomised(DCGCNConv(16, heads=2, edge_dim=edge_dim, backend="fused"))
    # Most nodes are isolated, and both ends of the range are.
    edges = random_edges(20, 20, 300) + 30
    assert_matches_paper(conv, torch.randn(80, 16), edges, edge_dim and torch.randn(300, edge_dim))
    assert torch.get_num_threads() == 2


@both
@pytest.mark.parametrize("nodes", [0, 1, 4])
def test_without_edges_a_node_keeps_itself(backend, nodes):
    x = torch.randn(nodes, 6, requires_grad=True)
    out = randomised(DCGCNConv(6, heads=2, backend=backend))(x, NO_EDGES)
    out.sum().backward()
    assert torch.equal(out, x.relu())
    assert torch.equal(x.grad, (x > 0).float())


@both
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_scores_stay_finite(backend, sign):
    conv = DCGCNConv(8, backend=backend)
    conv.att.data = sign * 1e20 * conv.att.data.abs()
    x, edges = torch.randn(6, 8, requires_grad=True), random_edges(6, 6, 30)
    out, (_, alpha) = conv(x, edges, return_attention_weights=True)
    out.sum().backward()
    assert out.isfinite().all()
    assert x.grad.isfinite().all()
    torch.testing.assert_close(torch.zeros(6).index_add(0, edges[1], alpha[:, 0])[edges[1]], torch.ones(30))


@both
def test_nan_reaches_only_the_neighbours(backend):
    x = torch.randn(4, 8)
    x[0, 0] = math.nan
    out = DCGCNConv(8, backend=backend)(x, torch.tensor([[0, 2, 2], [1, 1, 3]]))
    assert out.isnan().any(dim=1).tolist() == [True, True, False, False]


@both
@pytest.mark.parametrize("bad", [[[4], [0]], [[0], [4]], [[-1], [0]], [[0], [-1]], [[2**40], [0]]])
@pytest.mark.parametrize("wrap", [lambda edges: edges, lambda edges: EdgeIndex(edges, sort_order="col")])
def test_an_index_out_of_range_raises(backend, bad, wrap):
    with pytest.raises(IndexError, match="out of range for 4 nodes"):
        DCGCNConv(3, backend=backend)(torch.randn(4, 3), wrap(torch.tensor(bad)))


def test_an_edge_index_that_is_not_sorted_as_it_claims_raises():
    edges = EdgeIndex([[0, 1, 2], [2, 0, 1]], sort_order="col", sparse_size=(3, 3))
    with pytest.raises(IndexError, match="not sorted"):
        DCGCNConv(3, backend="fused")(torch.randn(3, 3), edges)


@pytest.mark.parametrize("relations", [None, 3])
def test_dropout_is_the_same_in_both_back_ends_and_only_in_training(relations):
    conv = DCGCNConv(8, heads=2, dropout=0.5, num_relations=relations).double()
    x, edges = torch.randn(6, 8).double().requires_grad_(), random_edges(6, 6, 40)
    results, types = [], relations and torch.randint(relations, (40,))
    for conv.backend in ("scatter", "fused"):
        torch.manual_seed(3)
        out, (_, alpha) = conv(x, edges, return_attention_weights=True, edge_type=types)
        loss = out.square().sum() + alpha.square().sum()
        results.append((out, alpha, *torch.autograd.grad(loss, [x, *conv.parameters()])))
    torch.testing.assert_close(*results)
    assert 10 < (results[0][1] == 0).sum() < 70
    assert_matches_paper(conv.eval(), x, edges, edge_type=types)


def test_the_kernel_saves_no_tensor_of_edges_by_channels():
    def largest_saved(backend):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            conv = DCGCNConv(32, edge_dim=2, num_relations=7, backend=backend).double()
            conv(torch.randn(9, 32).double(), edges, torch.randn(500, 2).double(), edge_type=edges[0] % 7)
        return max(sizes)

    edges = random_edges(9, 9, 500)
    assert largest_saved("auto") <= 32 * 32
    assert largest_saved("scatter") == 500 * 32


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((8, 9), {"heads": 2}, "must divide"),
        ((-1,), {}, "must be given"),
        ((8,), {"backend": "fast"}, "backend must be"),
        ((8,), {"dropout": 2}, "dropout must be"),
    ],
)
def test_wrong_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        DCGCNConv(*arguments, **options)


@both
def test_wrong_inputs_are_named(backend):
    x, edges = torch.randn(4, 3), random_edges(4, 4, 5)
    with pytest.raises(ValueError, match="edge_dim"):
        DCGCNConv(3, backend=backend)(x, edges, torch.randn(5))
    with pytest.raises(ValueError, match="a row for each edge"):
        DCGCNConv(3, edge_dim=1, backend=backend)(x, edges, torch.randn(4))
    for wrong in (edges.float(), edges.t()):
        with pytest.raises(ValueError, match=r"\[2, E\]"):
            DCGCNConv(3, backend=backend)(x, wrong)
