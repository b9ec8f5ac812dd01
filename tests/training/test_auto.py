import json

import pytest
import torch

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.cli import train
from dcgcn_pyg.training import auto
from dcgcn_pyg.training.auto import summarize
from dcgcn_pyg.training.settings import flat_settings, from_assignment, new_config
from tests.commands import call, logged, scored, trained, weights
from tests.preprocessing.commands import run


def settled(cache, *assignments):
    overrides = [from_assignment(text) for text in ("preset=auto", *assignments)]
    return flat_settings(new_config(auto.with_auto_settled(Cache(cache), overrides)[0]))


def preset(*assignments):
    return flat_settings(new_config(list(map(from_assignment, assignments))))


def sized(monkeypatch, questions, device="cpu"):
    sizes = {"questions": questions, "images": questions // 5, "answers": 5_000, "device": device}
    monkeypatch.setattr(auto, "summarize", lambda *given: summarize(*given)._replace(**sizes))


def stored(run):
    return json.loads((run / "config.json").read_text())


@pytest.mark.parametrize(
    ("cache", "questions", "device", "expected"),
    [
        ("tiny_cache", 24_783, "cpu", ["preset=plus"]),
        ("tiny_cache", 444_000, "cpu", ["preset=plus"]),
        ("tiny_cache", 444_000, "cuda", ["preset=paper", "max_words=256"]),
        ("scene_cache", 150_000, "cpu", ["preset=small", "model=guided"]),
    ],
)
def test_a_large_set_gets_a_preset_as_it_is(request, monkeypatch, cache, questions, device, expected):
    sized(monkeypatch, questions, device)
    chosen = settled(request.getfixturevalue(cache))
    assert chosen == preset(*expected, "val=val", f"margin={chosen['optim.margin']}")


def test_a_small_set_trains_longer_and_keeps_every_answer(tiny_cache, monkeypatch):
    sized(monkeypatch, 5_000)
    chosen = settled(tiny_cache, "label_smoothing=0")
    assert (chosen["optim.epochs"], chosen["data.max_answers"], chosen["optim.label_smoothing"]) == (
        20,
        5_000,
        0,
    )


def test_it_validates_on_a_holdout_rather_than_on_a_test_split(own_cache, monkeypatch):
    sized(monkeypatch, 250_000)
    run(own_cache, "split", "train", "--into", "fit=0.8,test=0.2")
    assert settled(own_cache, "train=fit+val")["data.holdout"] == 0.02
    assert settled(own_cache, "train=fit+val", "val=none")["data.holdout"] == 0
    run(own_cache, "split", "train", "--into", "most=0.8,validate=0.2")
    assert settled(own_cache, "train=most+val")["data.val"] == "validate"


@pytest.mark.parametrize(("cache", "model"), [("tiny_cache", "glimpse"), ("scene_cache", "guided")])
def test_by_default_it_says_what_it_chose_stores_plain_settings_and_resumes(request, tmp_path, cache, model):
    flags = ["--cache", request.getfixturevalue(cache), "--out", tmp_path, "--resume"]
    flags += ["--set=hidden=8", "--set=text_encoder=null"]
    assert f"--model {model} --preset small" in call(train.main, [*flags, "--epochs=1"]).messages
    config = stored(tmp_path)
    assert (config["preset"], config["model"]["name"]) == ("small", model)
    assert "resuming at epoch 2" in call(train.main, [*flags, "--epochs=2"]).messages


QUICK = {"preset": "auto", "model": "glimpse", "members": 1, "text_encoder": "null"}


def test_a_small_set_is_trained_on_whole(own_cache, monkeypatch):
    sized(monkeypatch, 3_064)
    chosen = settled(own_cache, "train=train+val")
    assert (chosen["data.val"], chosen["data.holdout"]) == ("none", 0)


@pytest.mark.parametrize(("first", "kept"), [(42.0, 3), (90.0, 1)])
@pytest.mark.parametrize("flags", [[], ["--holdout", 0.5]])
def test_an_early_epoch_is_kept_only_if_it_leads_by_more_than_noise(
    tiny_cache, tmp_path, monkeypatch, flags, first, kept
):
    scores = iter([first, 39.0, 33.0])
    monkeypatch.setattr("dcgcn_pyg.training.loop.percent", lambda _: next(scores))
    assert f"weights of epoch {kept}" in trained(tiny_cache, tmp_path, *flags, **QUICK, epochs=3)
    ours, last = (weights(tmp_path, name)["embedding.weight"] for name in ("model", "state"))
    assert torch.equal(ours, last) == (kept == 3)
    assert f"weights of epoch {kept}" in trained(tiny_cache, tmp_path, "--resume", **QUICK, epochs=3)


@pytest.mark.parametrize("preset", ["auto", "small"])
def test_a_split_that_is_trained_on_is_not_validated_on(own_cache, tmp_path, preset):
    run(own_cache, "split", "train", "--into", "most=0.7,val=0.3", "--replace")
    out, settings = tmp_path / "run", QUICK | {"preset": preset}
    assert "not validating on split 'val'" in trained(own_cache, out, **settings)
    trained(own_cache, out, "--resume", **settings, epochs=3)
    assert (stored(out)["data"]["val"], logged(out, "val_accuracy")) == ("none", [None] * 3)
    assert "validated_on" not in scored(out, "--cache", own_cache, "--split", "val")


@pytest.mark.parametrize("setting", ["image_layers=1", "image_graph=complete", "learned_mixin=true"])
def test_it_takes_a_model_that_has_a_use_for_the_settings(tiny_cache, setting):
    assert settled(tiny_cache, setting)["model.name"] == "dcgcn"


def test_a_model_that_can_read_the_set_s_relations_gets_them(scene_cache):
    assert settled(scene_cache, "model=dcgcn")["model.image_graph"] == "relations"
