"""Stored runs of `guided` and `grounded` keep their answers, and seeded trainings keep their losses.

Each `released.json` holds what the functions in `OBSERVED` returned at commit a0e9982. Never record it again.
The stored runs were trained briefly and then had noise added, so that every weight bears on their answers.
Their scenes, photos and model-written questions are made up, and so are most of the answers.
"""

import json
import math
import runpy
import shutil
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch

import dcgcn_pyg
from dcgcn_pyg.models.grounded.model import Grounded
from dcgcn_pyg.training import splits

FIXTURES = Path(__file__).parent / "fixtures" / "format-3"
ALL_ANSWERS = 1000
# Other CPU instructions moved a stored run's logits by 1e-5, and those of a new run by 3e-4.
TOLERANCE, TRAINING_TOLERANCE = 2e-4, 1e-3
PHOTO_TOLERANCE = 5e-3  # Features are rounded to float16, and another CPU may round one the other way.
SCENE_QUESTIONS = [
    "What colour is the mug that is on the sofa?",
    "Is the lamp not behind a red book?",
    "How many cups are near the vase?",
    "How is the cup related to the sofa?",
]
PHOTO_QUESTIONS = ["What is left of the red sofa?", "Is the lamp at the top?", "How many cups are there?"]


def use_released_encoders(home, monkeypatch):
    """The runs know their stored networks as `~/detector` and `~/words`. Returns the plug-in's names."""
    for library in ("huggingface_hub.constants", "matplotlib.font_manager"):
        import_module(library)  # They note the real home folder when they are first imported.
    shutil.copytree(FIXTURES / "encoders", home)
    monkeypatch.setenv("HOME", str(home.resolve()))
    return runpy.run_path(str(home / "plugin.py"))


def log_scores(ranking):
    """Every answer that can be given, in alphabetical order."""
    return [math.log(score) for _, score in sorted(ranking) if score > 0]


def best_log_scores(row):
    return [math.log(each["score"]) for each in row["top"]]


def answering(run, folder, features="default"):
    cache = FIXTURES / run.partition("/")[0] / "cache"
    rows = dcgcn_pyg.predict(FIXTURES / run, cache, "test", top=ALL_ANSWERS, features=features, device="cpu")
    rankings = {row["question"]: [(each["answer"], each["score"]) for each in row["top"]] for row in rows}
    return {
        "answers": sorted({answer for ranking in rankings.values() for answer, _ in ranking}),
        "logits": {question: log_scores(ranking) for question, ranking in rankings.items()},
    }


def explaining(run, image, questions, folder):
    predictor, observed = dcgcn_pyg.Predictor.load(FIXTURES / run, device="cpu"), {}
    rankings = predictor.ask(FIXTURES / image, questions, top=ALL_ANSWERS)
    for question, ranking in zip(questions, rankings, strict=True):
        shown = predictor.explain(FIXTURES / image, question)
        observed[question] = {
            "logits": log_scores(ranking),
            "answer": shown.answers[0].answer,
            "figures": shown.figure_names,
            "attention": [[*one[:4], one.weights.tolist()] for one in shown.attention],
        }
    return observed


@contextmanager
def without_dropout():
    """Yields the rates of the dropout layers that ran. Other random draws go on."""
    rates = set()

    def switch_off(module, inputs):
        if isinstance(module, torch.nn.Dropout):
            rates.add(module.p)
            module.eval()

    with torch.nn.modules.module.register_module_forward_pre_hook(switch_off):
        yield rates


def stop_after_three_epochs(line):
    """This leaves the number of epochs to `auto`, or to the model's settings for fine-tuning."""
    if line["epoch"] == 3:
        raise StopIteration


def training(model, folder, /, **settings):
    cache, run = FIXTURES / model / "cache", folder / "run"
    callbacks = [] if "epochs" in settings else [stop_after_three_epochs]
    dcgcn_pyg.train(cache, run, device="cpu", callbacks=callbacks, **settings)
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    config = json.loads((run / "config.json").read_text())
    rows = dcgcn_pyg.predict(run, cache, "test", top=3, features=config["data"]["features"], device="cpu")
    return {
        "config": {section: config[section] for section in ("preset", "model", "data", "optim")},
        "vocabulary": json.loads((run / "vocabulary.json").read_text()),
        "losses": [{key: line[key] for key in ("train_loss", "complexity") if key in line} for line in lines],
        "logits": {row["question"]: best_log_scores(row) for row in rows},
    }


def training_members(folder, **settings):
    """The members' dropout layer is free to change how it draws."""
    with without_dropout() as rates:
        return training("grounded", folder, **settings) | {"dropout rates": sorted(rates)}


def fine_tuning_grounded(folder):
    """The release dropped the source's answers and their counts, and the recorded values depend on that."""
    answer_list, axes = splits._answer_list, Grounded.vocabulary_axes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "_answer_list", lambda table, settings, _: answer_list(table, settings, None))
        patch.setattr(
            Grounded, "vocabulary_axes", lambda self: [each._replace(keep="own") for each in axes(self)]
        )
        return training_members(folder, init=str(FIXTURES / "grounded" / "run"), train="new")


training_guided = partial(training, "guided")
training_grounded = partial(training, "grounded")
SHORT = {"epochs": 2, "batch_size": 16, "hidden": 8}
OBSERVED = {
    "guided": {
        "answering": partial(answering, "guided/run"),
        "answering with features": partial(answering, "guided/run-with-features", features="joined"),
        "explaining": partial(explaining, "guided/run", "guided/scene.json", SCENE_QUESTIONS),
        "training as auto chooses": partial(training_guided, text_encoder="graded"),
        "training with features and common words": partial(
            training_guided, text_encoder="~/words", features="joined", dropout=0.1, **SHORT
        ),
        "training by spelling": partial(
            training_guided, text_encoder=None, preset="paper", model="guided", weighting="softmax", **SHORT
        ),
        "fine-tuning": partial(training_guided, init=str(FIXTURES / "guided" / "run"), train="new"),
    },
    "grounded": {
        "answering": partial(answering, "grounded/run"),
        "explaining a photo": partial(explaining, "grounded/run", "grounded/photo.png", PHOTO_QUESTIONS),
        "training without members": partial(training_grounded, text_encoder="graded", members=0),
        "training with members": partial(training_members, text_encoder="graded", members=2),
        "training after trials": partial(training_members, text_encoder="graded", epochs=1, hidden=8),
        "fine-tuning": fine_tuning_grounded,
    },
}


def tolerance_of(name):
    if "photo" in name:
        return PHOTO_TOLERANCE
    return TOLERANCE if name.startswith(("answering", "explaining")) else TRAINING_TOLERANCE


def assert_holds(found, released, tolerance, path=""):
    """A later version may add keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{path}/{key} is gone"
            assert_holds(found[key], value, 0 if key == "config" else tolerance, f"{path}/{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for position, pair in enumerate(zip(found, released, strict=True)):
            assert_holds(*pair, tolerance, f"{path}/{position}")
    elif isinstance(released, float):
        assert abs(found - released) <= tolerance, path
    else:
        assert found == released, path


@pytest.mark.parametrize(("model", "name"), [(model, name) for model in OBSERVED for name in OBSERVED[model]])
def test_it_is_as_released(model, name, tmp_path, monkeypatch, forget_plugins):
    use_released_encoders(tmp_path / "home", monkeypatch)
    released = json.loads((FIXTURES / model / "released.json").read_text())[name]
    assert_holds(OBSERVED[model][name](tmp_path), released, tolerance_of(name))
