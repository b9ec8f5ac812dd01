"""Our stand-ins for some of torch's operators give what torch's do."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from dcgcn_pyg.nn import linear
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.kernels import cpu_attention, cpu_products
from dcgcn_pyg.nn.layout import Layout


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs a torch built with oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("library", "rows", "inputs", "outputs"),
    [
        *(("oneDNN", *sizes) for sizes in [(9, 5, 7), (9, 7, 5), (1, 1, 1), (33, 64, 1)]),
        ("numba", 197, 192, 256),
    ],
)
def test_faster_products_have_the_true_first_and_second_derivatives(
    monkeypatch, library, bias, rows, inputs, outputs
):
    monkeypatch.setattr(linear, "FASTER_LIBRARY", library)
    monkeypatch.setitem(linear.SMALLEST_PRODUCT, library, 0)
    layer, x = linear.Linear(inputs, outputs, bias=bias), torch.randn(rows, 2 * inputs, requires_grad=True)
    leaves = [x, *layer.parameters()]

    def derivatives(out):
        first = torch.autograd.grad(out.square().sum() + out.sum(), leaves, create_graph=True)
        return out.float(), first, torch.autograd.grad(sum(part.square().sum() for part in first), leaves)

    out = layer(x[:, ::2])
    assert "Faster" in out.grad_fn.name()
    true = x[:, ::2].double() @ layer.weight.double().T + (layer.bias if bias else 0)
    for found, expected in zip(*map(tree_leaves, (derivatives(out), derivatives(true))), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 * float(expected.detach().abs().max()))


@given(
    seed=st.integers(0, 999),
    sizes=st.tuples(
        st.sampled_from([1, 7, 64, 101, 263]), st.sampled_from([1, 6, 67, 515]), st.sampled_from([64, 320])
    ),
    densities=st.tuples(*2 * [st.sampled_from([0, 0.3, 1])]),
    transposed=st.tuples(st.booleans(), st.booleans()),
    has_bias=st.booleans(),
    threads=st.sampled_from([1, 2]),
)
def test_our_products_are_exact_on_whole_numbers(seed, sizes, densities, transposed, has_bias, threads):
    torch.manual_seed(seed)
    factors = []
    for shape, density, is_transposed in zip((sizes[:2], sizes[1:]), densities, transposed, strict=True):
        matrix = torch.randint(-9, 9, shape).float() * (torch.rand(shape) < density)
        factors.append(matrix.T.contiguous().T if is_transposed else matrix)
    bias = torch.arange(sizes[2]).float() * has_bias
    with patch.multiple(cpu_products, LEAST_ROWS_A_THREAD=0, most_threads=lambda: threads):
        found = cpu_products.product(*factors, bias if has_bias else None)
    assert torch.equal(found, factors[0] @ factors[1] + bias)


def test_skipping_zeros_keeps_a_nan_in_its_row():
    left = torch.zeros(4096, 64)
    left[3, 5] = torch.nan
    assert cpu_products.product(left, torch.ones(64, 64), None).isnan().any(dim=1).nonzero().tolist() == [[3]]


@given(
    seed=st.integers(0, 999),
    heads=st.integers(1, 3),
    most=st.sampled_from([1, 5, 20]),
    threads=st.sampled_from([1, 2]),
)
def test_attention_on_packed_rows_follows_its_equation(seed, heads, most, threads):
    torch.manual_seed(seed)
    counts = torch.randint(1, most + 1, (2, 16))
    queries, keys = (Layout(each.numpy(), torch.device("cpu"), "words") for each in counts)
    leaves = [torch.randn(int(counts[side].sum()), 64 * heads, requires_grad=True) for side in (0, 1, 1)]
    q, k, v = (rows.double().unflatten(1, (heads, 64)).transpose(0, 1) for rows in leaves)
    scores = (q @ k.mT / 8).masked_fill(queries.batch[:, None] != keys.batch, -torch.inf)
    true = (scores.softmax(dim=2) @ v).transpose(0, 1).flatten(1).float()
    with patch.object(cpu_attention, "most_threads", lambda: threads):
        found, direction = queries.attend(*leaves, keys, heads), torch.randn_like(true)
        assert found.grad_fn.name() == "AttendBackward"
        torch.testing.assert_close(
            *((out, torch.autograd.grad(out, leaves, direction)) for out in (found, true))
        )


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_independently(p):
    dropped = (Dropout(p)(torch.ones(50_000, 4)) == 0).double()
    assert dropped.mean(dim=0).tolist() == pytest.approx([p] * 4, abs=0.01)
    # Four neighbours come from one random number.
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4).double(), atol=0.02, rtol=0)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_dropout_kernel_changes_no_bit(monkeypatch, relu, create_graph):
    x, direction, results = torch.randn(7, 9, requires_grad=True), torch.randn(9, 7).T, []
    for is_kernel in (False, True):
        monkeypatch.setattr("dcgcn_pyg.nn.dropout._suits_kernel", lambda x, answer=is_kernel: answer)
        torch.manual_seed(0)
        out = Dropout(0.25, relu)(x.clone())
        results.append((out, torch.autograd.grad(out, x, direction, create_graph=create_graph)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_scales_what_it_keeps_and_its_gradient(relu):
    x, direction = torch.randn(7, 9, requires_grad=True), torch.randn(7, 9)
    out = Dropout(0.25, relu)(x.clone())
    true = (x.relu() if relu else x) * (out != 0) / 0.75
    torch.testing.assert_close(out, true)
    torch.testing.assert_close(*(torch.autograd.grad(result, x, direction) for result in (out, true)))
    assert torch.equal(Dropout(0.25, relu).eval()(x.clone()), x.relu() if relu else x)
