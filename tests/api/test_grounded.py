"""From photos to an explained answer, with tiny random encoders and with a perfect detector."""

import json
import shutil
import signal
from itertools import count, permutations
from pathlib import Path

import numpy as np
import pytest
import torch

from dcgcn_preprocess.base.plugins import load_plugin
from dcgcn_preprocess.encoders import blip
from dcgcn_preprocess.encoders.pretrained import model_name
from dcgcn_pyg import InputError, Predictor, add_images, add_questions, evaluate, predict, train
from dcgcn_pyg.models.grounded.figure import findings, relation_in_words, verdict
from dcgcn_pyg.models.grounded.geometry import placement
from dcgcn_pyg.training import auto
from dcgcn_pyg.training.loop import Trainer
from tests.tiny_encoders import square_photos, square_questions
from tests.toy_photos import THINGS, row_of, use_perfect_detector

TESTS = Path(__file__).parents[1]
PLUG_IN = TESTS / "own_encoders.py"


def add_rows(cache, rows, **options):
    (path := cache.parent / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    add_questions(cache, path, **options)


def parts(folder):
    return {
        "extractor": folder / "vit",
        "detector": str(folder / "owlvit"),
        "joint_encoder": str(folder / "blip"),
    }


@pytest.fixture(scope="module")
def squares(tiny_encoders, tmp_path_factory):
    """A folder with `photos`, their `cache` and a `run`."""
    folder = tmp_path_factory.mktemp("squares")
    add_images(folder / "cache", square_photos(folder / "photos", 12), regions=8, **parts(tiny_encoders))
    for name, numbers in (("train", range(8)), ("test", range(8, 12))):
        add_questions(folder / "cache", square_questions(folder / f"{name}.jsonl", numbers), split=name)
    train(
        folder / "cache",
        folder / "run",
        text_encoder=str(tiny_encoders / "bert"),
        member_hidden=16,
        epochs=30,
        lr=0.01,
    )
    return folder


def test_the_default_commands_learn_and_the_predictor_agrees_with_the_cache(squares):
    config = json.loads((squares / "run" / "config.json").read_text())["model"]
    assert (config["name"], config["graph"], config["joint_width"]) == ("grounded", True, 32)
    assert evaluate(squares / "run", squares / "cache", "test")["accuracy"] == 100
    predictor = Predictor.load(squares / "run")
    from_file = predictor.ask_file(squares / "test.jsonl", squares / "photos")
    for row, again in zip(predict(squares / "run", squares / "cache", "test"), from_file, strict=True):
        (alone,) = predictor.ask(squares / "photos" / f"{row['image_id']}.png", row["question"], top=1)
        assert alone.answer == again["prediction"] == row["prediction"]
        assert alone.score == pytest.approx(row["confidence"], abs=0.01)


def test_question_only_hides_what_the_detector_and_blip_saw(squares, tmp_path):
    run = shutil.copytree(squares / "run", tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    config["model"]["question_only"] = True
    (run / "config.json").write_text(json.dumps(config))
    for folder, kinds in ((squares / "run", 4), (run, 1)):
        rows = predict(folder, squares / "cache", "test")
        assert len({row["confidence"] for row in rows if row["question"] == "Is the square red?"}) == kinds
    assert Predictor.load(run).explain(squares / "photos" / "0.png", "Is the square red?")._repr_html_()


def test_photos_that_blip_was_trained_on_get_a_caution(squares, tiny_encoders, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(blip, "MODEL", model_name(parts(tiny_encoders)["joint_encoder"]))
    assert "cautions" not in evaluate(squares / "run", squares / "cache", "test")
    photos = shutil.copytree(squares / "photos", tmp_path / "val2014")
    add_images(tmp_path / "cache", photos, regions=8, **parts(tiny_encoders))
    assert "BLIP was trained" in caplog.text
    add_questions(tmp_path / "cache", squares / "test.jsonl", split="test")
    (caution,) = evaluate(squares / "run", tmp_path / "cache", "test")["cautions"]
    assert "--joint-encoder none" in caution


def test_no_word_is_unknown(squares):
    predictor, photo = Predictor.load(squares / "run"), squares / "photos" / "0.png"
    assert predictor.unknown_words("Is the zeppelin mauve?") == []
    assert predictor.ask(photo, "Is the zeppelin mauve?") != predictor.ask(photo, "Is the kumquat mauve?")


def test_the_page_and_the_report_draw_the_graph(squares, tmp_path):
    shown = Predictor.load(squares / "run").explain(
        squares / "photos" / "0.png", "Is the square left of the cup?"
    )
    assert "grounding" in shown.figure_names
    shown.save(tmp_path / "why.html")
    assert "Words and their regions" in (tmp_path / "why.html").read_text()
    evaluate(
        squares / "run", squares / "cache", "test", report=tmp_path / "report.html", photos=squares / "photos"
    )
    assert (tmp_path / "report.html").read_text().count("data:image") > 1


def test_fine_tuning_keeps_what_was_learned_under_other_answers(squares, tmp_path, tiny_encoders):
    cache = shutil.copytree(squares / "cache", tmp_path / "cache")
    rows = [json.loads(line) for line in (squares / "train.jsonl").read_text().splitlines()]
    add_rows(cache, rows + [{"image_id": 0, "question": "What is it?", "answer": "a flag"}] * 9, split="more")
    options = {"text_encoder": str(tiny_encoders / "bert"), "epochs": 1, "lr": 1e-12}
    train(cache, tmp_path / "run", init=str(squares / "run"), train="more", **options)
    assert evaluate(tmp_path / "run", cache, "test")["accuracy"] == 100


def test_fine_tuning_on_one_answer_keeps_the_others(squares, tmp_path, tiny_encoders):
    cache = shutil.copytree(squares / "cache", tmp_path / "cache")
    add_rows(cache, [{"image_id": 0, "question": "Is the square red?", "answer": "yes"}], split="one")
    options = {"text_encoder": str(tiny_encoders / "bert"), "epochs": 1, "lr": 1e-12}
    run = train(cache, tmp_path / "run", init=str(squares / "run"), train="one", **options)
    for before, after in zip(*(predict(each, cache, "test") for each in (squares / "run", run)), strict=True):
        assert after["prediction"] == before["prediction"]
        assert after["confidence"] == pytest.approx(before["confidence"], abs=0.01)


def test_auto_keeps_the_alternative_that_validates_better(
    squares, tmp_path, tiny_encoders, monkeypatch, capsys
):
    monkeypatch.setattr(auto, "LEAST_TRIAL_IMAGES", 4)
    options = {"text_encoder": str(tiny_encoders / "bert"), "member_hidden": 16, "epochs": 12, "lr": 0.02}
    train(squares / "cache", tmp_path / "run", verbose=True, **options)
    said = capsys.readouterr().err
    scores = [float(line.split()[-1]) for line in said.splitlines() if line.startswith("auto: it scores")]
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert len(scores) == 3
    assert (config["model"]["members"], config["model"]["lean"]) == [(0, 0), (0, 0.5), (4, 0)][
        auto.simplest_of_the_best(scores)
    ]
    assert (config["data"]["holdout"], "training on 16 questions" in said) == (0, True)


def test_a_slower_alternative_needs_a_lead():
    scores = [36.9, 34.7, 37.0], [57.8, 58.8, 54.8], [73.2, 70.0, 83.1]
    assert list(map(auto.simplest_of_the_best, scores)) == [0, 1, 2]


def test_no_trial_is_trained_again_after_ctrl_c_or_as_the_run(
    squares, tmp_path, tiny_encoders, monkeypatch, capsys
):
    monkeypatch.setattr(auto, "LEAST_TRIAL_IMAGES", 4)
    options = {"text_encoder": str(tiny_encoders / "bert"), "member_hidden": 16, "epochs": 2, "val": "test"}
    epochs = count(1)

    def interrupt(*_):
        if next(epochs) == 3:  # after the second trial's first epoch
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)

    monkeypatch.setattr("dcgcn_pyg.training.loop._call_back", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(squares / "cache", tmp_path / "kept", verbose=True, **options)
    train(squares / "cache", tmp_path / "kept", verbose=True, **options)
    assert capsys.readouterr().err.count("epoch 1/2:") == 3
    assert not list((tmp_path / "kept").glob("*/"))
    chosen = json.loads((tmp_path / "kept" / "config.json").read_text())["model"]
    train(squares / "cache", tmp_path / "named", members=chosen["members"], lean=chosen["lean"], **options)
    kept, named = (predict(tmp_path / name, squares / "cache", "test") for name in ("kept", "named"))
    assert kept == named


def test_a_kill_in_the_first_epoch_after_the_trials_keeps_their_choice(
    squares, tmp_path, tiny_encoders, monkeypatch, capsys
):
    monkeypatch.setattr(auto, "LEAST_TRIAL_IMAGES", 4)
    monkeypatch.setattr("dcgcn_pyg.api.choosing.simplest_of_the_best", lambda scores: 1)
    options = {"text_encoder": str(tiny_encoders / "bert"), "member_hidden": 16, "epochs": 1}

    fit, started = Trainer.train, count(1)

    def kill(*arguments):
        if next(started) == 4:  # after three trials
            raise SystemExit
        return fit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", kill)
        with pytest.raises(SystemExit):
            train(squares / "cache", tmp_path, **options)
    run = train(squares / "cache", tmp_path, verbose=True, **options)
    assert json.loads((run / "config.json").read_text())["model"]["lean"] == 0.5
    assert capsys.readouterr().err.count("epoch 1/1:") == 1


def test_another_language_gets_its_own_words(squares, tmp_path, tiny_encoders):
    cache = shutil.copytree(squares / "cache", tmp_path / "cache")
    rows = [{"image_id": n, "question": "方块是什么颜色?", "answer": "红蓝"[n % 2]} for n in range(8)]
    with pytest.raises(InputError, match="--language zh"):
        add_rows(cache, rows, split="zh")
    add_rows(cache, rows, split="zh", language="zh", parser="chain")
    options = {"text_encoder": str(tiny_encoders / "bert"), "member_hidden": 16, "epochs": 20, "lr": 0.01}
    train(cache, tmp_path / "run", train="zh", **options)
    shown = Predictor.load(tmp_path / "run").explain(
        squares / "photos" / "9.png", "CT里的方块是什么颜色\uff1f"
    )
    assert (shown.words, shown.answers[0].answer) == (["ct", *"里的方块是什么颜色"], "蓝")
    with pytest.raises(InputError, match="is in language en"):
        evaluate(tmp_path / "run", cache, "test")


def test_each_kind_of_encoder_can_be_a_plug_in(squares, tmp_path, forget_plugins):
    load_plugin(str(PLUG_IN))
    add_images(tmp_path / "cache", squares / "photos", extractor="pixels", joint_encoder="tint")
    add_questions(tmp_path / "cache", squares / "train.jsonl", split="train")
    train(
        tmp_path / "cache", tmp_path / "run", text_encoder="letters", members=0, epochs=60, lr=0.02, dropout=0
    )
    predictor = Predictor.load(tmp_path / "run")
    assert [
        predictor.ask(squares / "photos" / f"{n}.png", "What colour is the square?")[0].answer
        for n in (10, 11)
    ] == ["red", "blue"]


def test_a_cache_of_format_3_and_a_run_of_format_2_answer_as_they_did(forget_plugins):
    """They are never made again."""
    load_plugin(str(PLUG_IN))
    folder = TESTS / "fixtures" / "format-3"
    found = [row["confidence"] for row in predict(folder / "run", folder / "cache", "train")]
    assert found == pytest.approx(json.loads((folder / "confidences.json").read_text()), abs=1e-4)


@pytest.fixture
def perfect_detector(monkeypatch):
    use_perfect_detector(monkeypatch)


def questions_about(number, order):
    for first, second in permutations(range(4), 2):
        if (first + second + number) % 3 == 0:
            yield (
                f"Is the {order[first]} to the left of the {order[second]}?",
                "yes" if first < second else "no",
            )
    for place in (0, 3):
        yield f"Which side is the {order[place]} on?", "right" if place else "left"
    yield f"What is to the right of the {order[2]}?", order[3]


def test_only_the_graph_tells_left_from_right(perfect_detector, tiny_encoders, tmp_path):
    # Shuffled, since every other permutation in their own order never ends in the first thing.
    orders, cache = (
        np.random.default_rng(0).permutation(list(permutations(THINGS))).tolist(),
        tmp_path / "cache",
    )
    chosen = parts(tiny_encoders) | {"joint_encoder": "none"}
    for number, order in enumerate(orders):
        row_of(order).save(tmp_path / f"{number}.png")
    add_images(cache, sorted(tmp_path.glob("*.png")), regions=8, **chosen)
    for name, remainder in (("train", 0), ("test", 1)):
        asked = [
            (n, *each)
            for n, order in enumerate(orders)
            if n % 2 == remainder
            for each in questions_about(n, order)
        ]
        add_rows(
            cache,
            [dict(zip(("image_id", "question", "answer"), each, strict=True)) for each in asked],
            split=name,
        )
    scores = {}
    for graph in (True, False):
        options = {"text_encoder": str(tiny_encoders / "bert"), "members": 0, "epochs": 10, "lr": 0.005}
        train(cache, tmp_path / f"{graph}", graph=graph, **options)
        scores[graph] = evaluate(tmp_path / f"{graph}", cache, "test")["accuracy"]
    assert scores[True] > 95
    assert scores[False] < 75

    predictor = Predictor.load(tmp_path / "True")
    shown = predictor.explain(row_of(THINGS), "Is the book to the left of the lamp?")
    found = findings(shown)
    assert [each[:3] for each in found] == [("subject", "book", 3), ("reference", "lamp", 1)]
    assert (shown.answers[0].answer, verdict(shown, found)) == ("no", "book: right of lamp")
    shown = predictor.explain(row_of(THINGS), "What is to the right of the sofa?")
    assert verdict(shown, findings(shown)) == "book: right of sofa"


def test_how_two_boxes_lie():
    small, large = torch.tensor([0.1, 0.5, 0.3, 0.7]), torch.tensor([0.2, 0.4, 0.6, 0.8])
    expected = [np.tanh(-2.4), 0, 1, 0.5, 0.125, 0.02 / 0.18, -0.6, np.exp(-1), 1]
    np.testing.assert_allclose(placement(small, large), expected, atol=2e-4)
    assert [relation_in_words(small, large), relation_in_words(large, small)] == ["left of", "right of"]
    assert [relation_in_words(small + 0.1, large), relation_in_words(small + 0.1, large, axis=1)] == [
        "within",
        "below",
    ]
