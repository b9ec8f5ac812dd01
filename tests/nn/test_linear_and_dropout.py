"""Our stand-ins for two of torch's layers give what torch's do."""

import pytest
import torch

from dcgcn_pyg.nn import linear
from dcgcn_pyg.nn.dropout import Dropout


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs a torch built with oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(9, 5, 7), (9, 7, 5), (1, 1, 1), (33, 64, 1)])
def test_products_through_onednn_have_the_true_first_and_second_derivatives(
    monkeypatch, bias, rows, inputs, outputs
):
    monkeypatch.setattr(linear, "ONEDNN_IS_FASTER", True)
    monkeypatch.setattr(linear, "SMALLEST_PRODUCT", 0)
    layer, x = linear.Linear(inputs, outputs, bias=bias), torch.randn(rows, 2 * inputs, requires_grad=True)
    leaves = [x, *layer.parameters()]

    def derivatives(out):
        first = torch.autograd.grad(out.square().sum() + out.sum(), leaves, create_graph=True)
        return out.float(), first, torch.autograd.grad(sum(part.square().sum() for part in first), leaves)

    out = layer(x[:, ::2])
    assert "OneDNN" in out.grad_fn.name()
    true = x[:, ::2].double() @ layer.weight.double().T + (layer.bias if bias else 0)
    torch.testing.assert_close(derivatives(out), derivatives(true), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_independently(p):
    dropped = (Dropout(p)(torch.ones(50_000, 4)) == 0).double()
    assert dropped.mean(dim=0).tolist() == pytest.approx([p] * 4, abs=0.01)
    # Four neighbours come from one random number.
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4).double(), atol=0.02, rtol=0)


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_scales_what_it_keeps_and_its_gradient(relu):
    x, direction = torch.randn(7, 9, requires_grad=True), torch.randn(7, 9)
    out = Dropout(0.25, relu)(x.clone())
    true = (x.relu() if relu else x) * (out != 0) / 0.75
    torch.testing.assert_close(out, true)
    torch.testing.assert_close(*(torch.autograd.grad(result, x, direction) for result in (out, true)))
    assert torch.equal(Dropout(0.25, relu).eval()(x.clone()), x.relu() if relu else x)
