"""`torch.func` works through whole models."""

import pytest
import torch
from torch_geometric.data import Batch

from tests.models.test_models import sample, tiny_model


@pytest.mark.parametrize("name", ["dcgcn", "hiecoatt", "butd", "mcan", "regat", "ban", "glimpse"])
def test_func_grad_gives_autograd_s_gradients_in_training_mode(name):
    model = tiny_model(name, dropout=0.25).float().train()
    batch = model.prepare_batch(Batch.from_data_list([sample(4, 3), sample(2, 5), sample(4, 1)]))
    weights = dict(model.named_parameters())

    def loss(weights):
        torch.manual_seed(0)  # Both calls drop the same values.
        return torch.func.functional_call(model, weights, (batch,)).square().sum()

    found = torch.func.grad(loss)(weights)
    true = torch.autograd.grad(loss(weights), list(weights.values()))
    torch.testing.assert_close(tuple(found.values()), true)
