"""Losses that a model records, and weights with their own learning rate."""

import pytest
import torch
from torch import nn
from torch_geometric.loader import DataLoader

from dcgcn_pyg import Encode, InputError, VQADataset, collect_losses, record_loss, register_model, train
from dcgcn_pyg.api import fitting
from dcgcn_pyg.runs.config import OptimSettings
from dcgcn_pyg.training.fast_paths import GRAPHS
from dcgcn_pyg.training.groups import weight_groups
from dcgcn_pyg.training.step import Stepper
from tests.commands import logged, weights
from tests.own_parts import Measured
from tests.tiny_corpus import WIDTH, questions
from tests.training.test_static_shapes import stand_in_graphs  # noqa: F401

RECIPE = {"model": "measured", "preset": "small", "device": "cpu", "epochs": 1, "val": "none"}
RECIPE |= {"batch_size": 7}
IDS = [question.question_id for question in questions("train")]


@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"accumulate": 3}, {"static_shapes": True, "accumulate": 2}, {"precision": "bf16"}],
    ids=str,
)
def test_each_question_counts_once(tiny_cache, tmp_path, monkeypatch, settings, mean):
    """The loss is `slope * id`, so its gradient is the mean id of the batch."""
    gradients, update = [], Stepper._update

    def keep(stepper):
        gradients.append(stepper.model.slope.grad.item())
        update(stepper)

    monkeypatch.setattr(Stepper, "_update", keep)
    train(tiny_cache, tmp_path, **RECIPE, **settings, lr=1e-9, mean=mean)
    assert 7 * sum(gradients[:4]) + 5 * gradients[4] == pytest.approx(sum(IDS))
    assert logged(tmp_path, "ids") == pytest.approx([sum(IDS) / len(IDS)])
    assert logged(tmp_path, "first") == pytest.approx([1 / len(IDS)])
    assert logged(tmp_path) > logged(tmp_path, "ids")


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "adamax", "rmsprop", "muon"])
def test_groups_follow_the_schedule_and_resume(tiny_cache, tmp_path, monkeypatch, optimizer):
    rates, update = [], Stepper._update

    def keep(stepper):
        of = {weight: group["lr"] for group in stepper.optimizer.param_groups for weight in group["params"]}
        rates.append([of[stepper.model.slope], of[stepper.model.out.weight], of[stepper.model.words.weight]])
        update(stepper)
        if len(rates) == 12:  # In the second run's first epoch.
            raise KeyboardInterrupt

    monkeypatch.setattr(Stepper, "_update", keep)
    recipe = RECIPE | {"optimizer": optimizer, "epochs": 2, "lr": 0.01, "checkpoint_seconds": 0}
    whole, resumed = train(tiny_cache, tmp_path / "whole", **recipe), tmp_path / "resumed"
    assert rates[0] == pytest.approx([0.005, 0.03, 0.01])
    assert rates[9] == pytest.approx([0.0005, 0.003, 0.001])
    with pytest.raises(KeyboardInterrupt):
        train(tiny_cache, resumed, **recipe)
    train(tiny_cache, resumed, **recipe, resume=True)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert logged(resumed, "ids") == logged(whole, "ids")


def test_a_replayed_step_keeps_losses_and_rates(stand_in_graphs, tiny_cache, tmp_path, monkeypatch):  # noqa: F811
    recipe = RECIPE | {"epochs": 3, "lr": 0.01}
    plain = train(tiny_cache, tmp_path / "plain", **recipe)
    monkeypatch.setattr(fitting, "chosen_paths", lambda *_: {GRAPHS})
    replayed = train(tiny_cache, tmp_path / "replayed", **recipe)
    assert stand_in_graphs.replays
    assert logged(replayed, "words") == pytest.approx(logged(plain, "words"), rel=1e-5)
    with pytest.raises(InputError, match="one number"):
        train(tiny_cache, tmp_path / "mean", **recipe, mean=True)


def test_in_a_loop_of_your_own(tiny_cache):
    encode = Encode.fit(tiny_cache, "train")
    batch = next(iter(DataLoader(VQADataset(tiny_cache, "train", transform=encode), 3)))
    model = Measured(len(encode.words), len(encode.answers), WIDTH)
    with collect_losses() as losses:
        model(batch)
        record_loss("ids", torch.ones(3))
    model(batch)
    assert losses["ids"].tolist() == [11, 12, 13]
    assert losses["ids"].requires_grad


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("mine", 0.5, "got a float"),
        ("mine", torch.tensor(1), "torch.int64"),
        ("mine", torch.ones(7, 1), r"shape \[7, 1\]"),
        ("mine", torch.ones(3), r"shape \[3\] for 7 questions"),
        ("ids", torch.ones(()), r"after \[7\]"),
        ("epoch", torch.ones(()), "metrics have that name"),
        (torch.ones(()), "mine", "needs a name"),
    ],
)
def test_a_wrong_loss_is_named(tiny_cache, tmp_path, forget_plugins, name, value, message):
    @register_model("wrong")
    class Wrong(Measured):
        def forward(self, batch):
            logits = super().forward(batch)
            record_loss(name, value)
            return logits

    with pytest.raises(InputError, match=message):
        train(tiny_cache, tmp_path, **RECIPE | {"model": "wrong"})


def test_the_outer_group_wins_and_the_rest_follow_the_run():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[0].parameter_groups = lambda: [{"params": model[0].parameters(), "lr": 0.5}]
    model.parameter_groups = lambda: [{"params": model[0].bias, "weight_decay": 0.3}]
    groups = weight_groups(model, OptimSettings(lr=0.25, weight_decay=0.1))
    of = {weight: (each["lr_factor"], each["weight_decay"]) for each in groups for weight in each["params"]}
    assert list(map(of.get, model.parameters())) == [(2, 0.1), (1, 0.3), (1, 0.1), (1, 0)]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda weight: [weight], "not a dict"),
        (lambda weight: None, "not a dict"),
        (lambda weight: [{"params": weight, "betas": (0, 0)}], "has 'betas'"),
        (lambda weight: [{"params": weight, "lr": -1}], "lr is -1"),
        (lambda weight: [{"params": weight, "lr": 1, "lr_factor": 1}], "both"),
        (lambda weight: [{"params": weight}, {"params": [weight]}], "weight is in two groups"),
        (lambda weight: [{"params": weight.clone()}], "not its weight"),
    ],
)
def test_a_wrong_group_is_named(groups, message):
    model = nn.Linear(2, 2)
    model.parameter_groups = lambda: groups(model.weight)
    with pytest.raises(InputError, match=f"Linear.parameter_groups: .*{message}"):
        weight_groups(model, OptimSettings())
