"""What the models' recipes add to plain training."""

from functools import partial
from signal import SIGTERM

import numpy as np
import pytest
import torch

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_pyg.data.table import QuestionTable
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


@pytest.mark.parametrize("model", ["hiecoatt", "butd"])
def test_the_papers_optimisers_resume_exactly(tiny_cache, tmp_path, model):
    arguments = partial(train_arguments, tiny_cache, model=model, preset="paper", answer_hidden=8)
    assert in_process(arguments(tmp_path / "whole")).status == 0
    assert in_process(arguments(tmp_path / "cut"), partial(mishaps.signal_at_step, 2, SIGTERM)).status == 143
    assert in_process(arguments(tmp_path / "cut", "--resume")).status == 0
    assert logged(tmp_path / "cut") == logged(tmp_path / "whole")
    moments = {name.partition("/")[2] for name in weights(tmp_path / "cut", "state")}
    assert {"hiecoatt": "square_avg", "butd": "exp_inf"}[model] in moments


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
