import json

import pytest
import torch

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.cli import train
from dcgcn_pyg.training import auto
from dcgcn_pyg.training.settings import flat_settings, from_assignment, new_config
from tests.commands import call
from tests.preprocessing.commands import run


def settled(cache, *assignments):
    overrides = [from_assignment(text) for text in ("preset=auto", *assignments)]
    return flat_settings(new_config(auto.with_auto_settled(Cache(cache), overrides)[0]))


def preset(*assignments):
    return flat_settings(new_config(list(map(from_assignment, assignments))))


def sized(monkeypatch, questions, device="cpu"):
    monkeypatch.setattr(
        auto, "_facts", lambda *_: auto._Facts(questions, questions // 5, 5_000, auto.Counter({8: questions}))
    )
    monkeypatch.setattr(auto, "choose_device", lambda name: torch.device(device))


@pytest.mark.parametrize(
    ("cache", "questions", "device", "expected"),
    [
        ("tiny_cache", 24_783, "cpu", ["preset=plus"]),
        ("tiny_cache", 444_000, "cpu", ["preset=plus"]),
        ("tiny_cache", 444_000, "cuda", ["preset=paper"]),
        ("scene_cache", 150_000, "cpu", ["preset=small", "model=guided"]),
    ],
)
def test_a_large_set_gets_a_preset_as_it_is(request, monkeypatch, cache, questions, device, expected):
    sized(monkeypatch, questions, device)
    assert settled(request.getfixturevalue(cache)) == preset(*expected, "val=val")


def test_a_small_set_trains_longer_and_keeps_every_answer(tiny_cache, monkeypatch):
    sized(monkeypatch, 5_000)
    chosen = settled(tiny_cache, "label_smoothing=0")
    assert (chosen["optim.epochs"], chosen["data.max_answers"], chosen["optim.label_smoothing"]) == (
        20,
        5_000,
        0,
    )


def test_it_validates_on_a_holdout_rather_than_on_a_test_split(own_cache, monkeypatch):
    sized(monkeypatch, 5_000)
    run(own_cache, "split", "train", "--into", "fit=0.8,test=0.2")
    assert settled(own_cache, "train=fit+val")["data.holdout"] == 0.1
    assert settled(own_cache, "train=fit+val", "val=none")["data.holdout"] == 0
    run(own_cache, "split", "train", "--into", "most=0.8,validate=0.2")
    assert settled(own_cache, "train=most+val")["data.val"] == "validate"


@pytest.mark.parametrize(("cache", "model"), [("tiny_cache", "glimpse"), ("scene_cache", "guided")])
def test_it_says_what_it_chose_stores_plain_settings_and_resumes(request, tmp_path, cache, model):
    flags = ["--cache", request.getfixturevalue(cache), "--out", tmp_path, "--preset=auto", "--resume"]
    flags += ["--set=hidden=8", "--set=text_encoder=null"]
    assert f"--model {model} --preset small" in call(train.main, [*flags, "--epochs=1"]).messages
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["preset"], config["model"]["name"]) == ("small", model)
    assert config["data"]["max_words"] == {"glimpse": 21, "guided": 48}[model]
    assert "resuming at epoch 2" in call(train.main, [*flags, "--epochs=2"]).messages
