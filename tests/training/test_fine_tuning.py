import json
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dcgcn_pyg import predict
from dcgcn_pyg.cli import train
from tests.commands import VOCABULARY_MODELS, call, logged, scored, trained, try_training, weights
from tests.preprocessing.commands import error_of, feature_file, question_file, run
from tests.preprocessing.readers.feature_writers import make_images


@pytest.fixture(scope="module")
def new_cache(tiny_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    asked = [
        {"image_id": 1, "question": "Zebra shirt color?", "answer": answer}
        for answer in ("striped", "striped", "2")
    ]
    run(
        shutil.copytree(tiny_cache, folder / "cache"),
        "questions",
        question_file(folder / "q.jsonl", *asked),
        "--split",
        "new",
    )
    return folder / "cache"


def fine_tune(cache, source, out, *flags):
    return call(
        train.main,
        ["--cache", cache, "--out", out, "--init", source, "--train", "new", "--epochs", 1, *flags],
    )


@pytest.mark.parametrize("model", VOCABULARY_MODELS)
def test_rows_follow_their_words_and_answers(new_cache, tiny_run, tmp_path, model):
    flags = "--set=lr=1e-20", f"--set=learned_mixin={model != 'glimpse'}"  # It has no one last layer.
    messages = fine_tune(new_cache, tiny_run(model), tmp_path, *flags).messages
    (old, was), (new, now) = (
        (weights(folder), json.loads((folder / "vocabulary.json").read_text()))
        for folder in (tiny_run(model), tmp_path)
    )
    kept = [answer for answer in was["answers"] if answer != "two"]
    assert (set(now["words"]), now["answers"]) == ({*was["words"], "zebra"}, ["striped", "2", *kept])
    assert f"{1 + len(kept)} of {2 + len(kept)} answers" in messages
    assert "cannot give them" not in messages
    for name, before in old.items():
        after = new[name]
        if name == "embedding.weight":
            after = after[[now["words"].index(word) for word in was["words"]]]
        elif name == "known_as":
            after = after[:, [now["words"].index(word) for word in was["words"]]]
        elif name.startswith(("classifier", "answer_vectors", "readout.polarity")) or ".answer." in name:
            after = after[[now["answers"].index(answer.replace("two", "2")) for answer in was["answers"]]]
        torch.testing.assert_close(after, before)


def test_with_a_rate_of_zero_the_old_answers_are_still_given(own_cache, tiny_run, tmp_path):
    asked = {"image_id": 1, "question": "What color is the shirt?", "answer": "green"}
    run(own_cache, "questions", question_file(tmp_path / "q.jsonl", asked), "--split", "new")
    assert fine_tune(own_cache, tiny_run("butd"), tmp_path / "run", "--set=lr=1e-20").status == 0
    before, after = (predict(each, own_cache, "val") for each in (tiny_run("butd"), tmp_path / "run"))
    assert [row["prediction"] for row in after] == [row["prediction"] for row in before]


@pytest.mark.parametrize("has_inputs", [True, False])
def test_what_the_source_trained_on_is_remembered(new_cache, tiny_run, tmp_path, has_inputs):
    source = shutil.copytree(tiny_run("butd"), tmp_path / "source")
    if not has_inputs:
        (source / "inputs.safetensors").unlink()
    assert fine_tune(new_cache, source, tmp_path / "run").status == 0
    report = scored(tmp_path / "run", "--cache", new_cache, "--split", "train")
    assert "11 of these 11 images and 33 of these 33 questions" in report["cautions"][0]


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "guided_exact", "steps": 1},
        {"image_graph": "relations"},
        {"image_graph": "relations", "conv": "gine"},
    ],
    ids=str,
)
def test_new_relations_are_added_and_the_old_ones_answer_as_before(scene_cache, tmp_path, settings):
    cache, source, out = (
        shutil.copytree(scene_cache, tmp_path / "cache"),
        tmp_path / "source",
        tmp_path / "run",
    )
    trained(cache, source, **settings, epochs=1, lr=0.05)
    scene = {
        "image_id": "new",
        "objects": [{"name": "cup"}, {"name": "desk"}],
        "relations": [[0, "under", 1]],
    }
    (tmp_path / "scene.jsonl").write_text(json.dumps(scene))
    run(cache, "images", tmp_path / "scene.jsonl")
    asked = {"image_id": "new", "question": "What is the cup on?", "answer": "desk"}
    run(cache, "questions", question_file(tmp_path / "q.jsonl", asked), "--split", "new")
    assert fine_tune(cache, source, out, "--train=train+new", "--set=lr=1e-20").status == 0
    before, after = (
        json.loads((each / "vocabulary.json").read_text())["relations"] for each in (source, out)
    )
    assert after == [*before, "under"]
    for old, new in zip(*(predict(each, cache, "train") for each in (source, out)), strict=True):
        assert new["confidence"] == pytest.approx(old["confidence"], abs=1e-5)


def test_a_fine_tuned_run_resumes_without_its_source(new_cache, tiny_run, tmp_path):
    source = shutil.copytree(tiny_run("dcgcn"), tmp_path / "source")
    assert fine_tune(new_cache, source, tmp_path / "run").status == 0
    shutil.rmtree(source)
    assert fine_tune(new_cache, source, tmp_path / "run", "--resume", "--epochs", 2).status == 0
    assert len(logged(tmp_path / "run")) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set=hidden=32"], "Leave the model's sizes"),
        (["--model=butd"], "not a setting of butd"),
        (["--init=nowhere"], "is not a run"),
    ],
)
def test_weights_that_cannot_serve_are_refused(new_cache, tiny_run, tmp_path, flags, message):
    assert message in error_of(fine_tune(new_cache, tiny_run("dcgcn"), tmp_path, *flags))


def test_features_made_another_way_are_refused(tiny_run, tmp_path):
    images = make_images(width=5)
    run(tmp_path / "cache", "images", feature_file(tmp_path / "f.tsv", images))
    run(
        tmp_path / "cache",
        "questions",
        question_file(tmp_path / "q.jsonl", {"image_id": images[0].number}),
        "--split",
        "new",
    )
    assert "was trained on" in error_of(fine_tune(tmp_path / "cache", tiny_run("dcgcn"), tmp_path / "run"))


def test_tensorboard_has_each_epoch_once_after_resuming(tiny_cache, tmp_path):
    for epochs in (2, 3):
        trained(tiny_cache, tmp_path, "--tensorboard", "--resume", epochs=epochs)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train_loss")
    assert [event.step for event in events] == [1, 2, 3]
    assert [event.value for event in events] == pytest.approx(logged(tmp_path))


def test_a_missing_tensorboard_is_named_before_training(tiny_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("dcgcn_pyg.api.fitting.find_spec", lambda name: None)
    assert "pip install tensorboard" in error_of(try_training(tiny_cache, tmp_path, "--tensorboard"))
