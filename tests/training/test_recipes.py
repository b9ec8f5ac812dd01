"""What the models' recipes add to plain training."""

from functools import partial
from signal import SIGTERM

import numpy as np
import pytest
import torch

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.training.muon import Muon
from dcgcn_pyg.training.step import Stepper, plateau
from tests import mishaps
from tests.commands import in_process, logged, scored, train_arguments, trained, weights


@pytest.mark.parametrize(
    "settings",
    [{"model": "hiecoatt"}, {"model": "hiecoatt", "coattention": "parallel"}, {"model": "butd"}],
    ids=str,
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_model_learns_from_the_image(tiny_cache, tmp_path, settings, precision):
    trained(
        tiny_cache,
        tmp_path,
        epochs=25,
        hidden=16,
        answer_hidden=32,
        lr=0.02,
        dropout=0,
        precision=precision,
        **settings,
    )
    # Without the image, it could tell neither the colour nor yes from no.
    assert scored(tmp_path, "--cache", tiny_cache, "--split", "val")["accuracy"] > 90


@pytest.mark.parametrize("model", ["hiecoatt", "butd", "guided_exact"])
def test_the_papers_optimisers_resume_exactly(tiny_cache, tmp_path, model):
    own = {"epochs": 3, "curriculum": "0.5"} if model == "guided_exact" else {"answer_hidden": 8}
    arguments = partial(train_arguments, tiny_cache, model=model, preset="paper", **own)
    assert in_process(arguments(tmp_path / "whole")).status == 0
    assert in_process(arguments(tmp_path / "cut"), partial(mishaps.signal_at_step, 2, SIGTERM)).status == 143
    assert in_process(arguments(tmp_path / "cut", "--resume")).status == 0
    assert logged(tmp_path / "cut") == logged(tmp_path / "whole")
    moments = {name.partition("/")[2] for name in weights(tmp_path / "cut", "state")}
    assert {"hiecoatt": "square_avg", "butd": "exp_inf", "guided_exact": "exp_avg"}[model] in moments


def test_training_stops_after_its_patience_and_stays_stopped(tiny_cache, tmp_path, monkeypatch):
    scores = iter([50.0, 40.0, 60.0, 60.0, 55.0, 99.0])
    monkeypatch.setattr("dcgcn_pyg.training.loop.percent", lambda _: next(scores))
    for _ in range(2):
        assert "stopping early" in trained(tiny_cache, tmp_path, "--resume", epochs=9, patience=2)
        assert logged(tmp_path, "val_accuracy") == [50, 40, 60, 60, 55]


@pytest.mark.parametrize("optimizer", ["adamw", "adam"])
def test_weight_decay_worked_by_hand_spares_biases(tiny_cache, tmp_path, optimizer):
    one_step = {
        "optimizer": optimizer,
        "epochs": 1,
        "batch_size": 64,
        "schedule": "constant",
        "model": "butd",
    }
    for name, rate, decay in (("start", 1e-20, 0), ("plain", 0.01, 0), ("decayed", 0.01, 50)):
        trained(tiny_cache, tmp_path / name, answer_hidden=8, lr=rate, weight_decay=decay, **one_step)
    start, plain, decayed = (weights(tmp_path / name) for name in ("start", "plain", "decayed"))
    assert torch.equal(decayed["classifier.bias"], plain["classifier.bias"])
    before, name = start["embedding.weight"], "embedding.weight"
    if optimizer == "adamw":
        torch.testing.assert_close(decayed[name], plain[name] - 0.5 * before)
    else:  # Adam's first step has the sign of the gradient, which this much decay decides.
        torch.testing.assert_close(decayed[name], before - 0.01 * before.sign())


def test_the_gradient_is_clipped(tiny_cache, tmp_path):
    """After one step, Adam's first moment is a tenth of the gradient."""
    trained(tiny_cache, tmp_path, epochs=1, batch_size=64, accumulate=2, max_gradient_norm=0.01)
    moments = [
        value.flatten() for name, value in weights(tmp_path, "state").items() if name.endswith("/exp_avg")
    ]
    assert torch.cat(moments).norm().item() == pytest.approx(0.001, rel=1e-3)


def test_a_consensus_outside_the_list_is_left_out_of_training_and_not_of_scoring(tiny_cache, tmp_path):
    messages = trained(tiny_cache, tmp_path, model="hiecoatt", max_answers=2)
    assert "leaving out 14 training questions" in messages
    assert "training on 19 questions; validating on 15" in messages


def test_the_consensus_is_the_given_one_or_the_commonest_or_the_first():
    given = [(("a", "a", "b"), "b"), (("a", "b", "b"), None), (("c", "a"), None), ((), None), (("d",), None)]
    records = [QuestionRecord(0, "1", "?", answers, consensus) for answers, consensus in given]
    table = QuestionTable.read(records, 14).take(np.arange(5)[::-1]).with_consensus_alone()
    assert [reference.answers for reference in table.references()] == [["d"], [], ["c"], ["b"], ["b"]]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9's Muon to compare with")
@pytest.mark.parametrize("shape", [(6, 20), (20, 6)], ids=str)
def test_muon_steps_as_torch_s_does(shape):
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in range(2))
    optimizers = (
        Muon([{"params": [ours], "weight_decay": 0.1, "orthogonal": True}], 0.1, (0.9, 0.99)),
        torch.optim.Muon([theirs], 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - 1).norm()  # torch's is in bfloat16.


def test_the_plateau():
    assert [plateau(step, 10_000) for step in (0, 99, 199, 6_000, 8_000)] == [0.005, 0.5, 1, 1, 0.5]


def test_a_curriculum_starts_with_the_shortest_and_ends_with_all(tiny_cache, tmp_path, monkeypatch):
    seen, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *given: seen.append(given[3]) or step(*given))
    trained(tiny_cache, tmp_path, batch_size=64, epochs=3, curriculum="0.33,0.66,0.1")
    # An image's questions have 5 words, then 21, then 1 or 2.
    assert [np.bincount(rows % 3, minlength=3).tolist() for rows in seen] == [
        [0, 0, 11],
        [11, 0, 11],
        [11, 11, 11],
    ]
