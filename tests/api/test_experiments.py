"""`train`, `evaluate` and `predict`, and the flags that come with them."""

import csv
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, stdev

import numpy as np
import pytest
import torch

from dcgcn_pyg import InputError, Predictor, VQADataset, evaluate, predict, train
from dcgcn_pyg.data.answers import normalize
from tests.commands import TINY, TINY_DCGCN, logged, scored, trained, try_scoring, try_training
from tests.preprocessing.commands import error_of, files_of, question_file, run

SETTINGS = TINY | TINY_DCGCN


@pytest.fixture(scope="module")
def seeds(tiny_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    assert "3 seeds: mean accuracy" in trained(
        tiny_cache, folder, "--seeds", "0,2,10", "--holdout", 0.3, lr=0.02
    )
    return folder


def test_python_does_what_the_commands_do(tiny_cache, tmp_path, seeds, capsys):
    (tmp_path / "settings.toml").write_text("seed = 2\n[model]\nhidden = 99\n")
    heard, given = [], SETTINGS | {"lr": np.float64(0.02), "holdout": 0.3, "epochs": np.int64(2)}
    found = train(
        str(tiny_cache),
        str(tmp_path / "run"),
        config=tmp_path / "settings.toml",
        callbacks=[heard.append],
        **given,
    )
    assert (found, logged(found)) == (tmp_path / "run", logged(seeds / "seed-2"))
    assert heard == [json.loads(line) for line in (found / "metrics.jsonl").read_text().splitlines()]
    report = evaluate(found, tiny_cache, "val")
    assert capsys.readouterr() == ("", "")
    assert report == scored(seeds / "seed-2", "--cache", tiny_cache, "--split", "val")


def test_a_callback_ends_the_run_and_it_resumes_exactly(tiny_cache, tmp_path, caplog):
    def stop(epoch):
        raise StopIteration

    heard, whole = [], train(tiny_cache, tmp_path / "whole", **SETTINGS)
    cut = train(tiny_cache, tmp_path / "cut", callbacks=iter([stop, heard.append]), **SETTINGS)
    assert evaluate(cut, tiny_cache)["accuracy"] == heard[0]["val_accuracy"]
    evaluate([whole, cut], tiny_cache)
    assert caplog.messages == [f"warning: {cut} has finished only 1 of its 2 epochs"]
    train(tiny_cache, cut, resume=True, callbacks=[heard.append])
    assert [epoch["train_loss"] for epoch in heard] == logged(cut) == logged(whole)


@pytest.mark.parametrize("epoch", [1, 2])
def test_ctrl_c_saves_and_then_interrupts(tiny_cache, tmp_path, epoch):
    def interrupt(line):
        if line["epoch"] == epoch:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt, match="saved"):
        train(tiny_cache, tmp_path, callbacks=[interrupt], **SETTINGS)
    assert len(logged(tmp_path)) == epoch


@pytest.mark.parametrize("in_thread", [False, True])
def test_the_process_is_left_as_it_was(tiny_cache, tmp_path, in_thread):
    def state():
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        modes = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
        return handlers, modes, torch.get_rng_state().tolist(), dict(os.environ)

    @torch.no_grad()
    def work():
        before = state()
        evaluate(train(tiny_cache, tmp_path, **SETTINGS), tiny_cache)
        predict(tmp_path, tiny_cache)
        Predictor.load(tmp_path)
        assert state() == before

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result() if in_thread else work()


def test_a_quiet_call_still_logs_warnings(tiny_cache, tiny_run, caplog):
    evaluate(tiny_run("butd"), tiny_cache, "train")
    assert "not a test score" in caplog.text


def test_seeds_give_a_mean_and_a_spread(tiny_cache, seeds):
    names = [f"{seeds}/seed-{seed}" for seed in (0, 2, 10)]
    each = [evaluate(name, tiny_cache) for name in names]
    scores, report = [one["accuracy"] for one in each], evaluate(seeds, tiny_cache)
    assert stdev(scores) > 0
    assert (report["accuracy"], report["std"]) == pytest.approx((fmean(scores), stdev(scores)), abs=0.011)
    assert report["runs"] == [
        {"run": name, "accuracy": score} for name, score in zip(names, scores, strict=True)
    ]
    assert report["by_answer_type"]["other"] == pytest.approx(
        fmean(one["by_answer_type"]["other"] for one in each), abs=0.011
    )
    assert scored(names[0], "--cache", tiny_cache, *names[1:], "--split", "val") == report
    assert "the mean of 3 runs" in try_scoring(seeds, "--cache", tiny_cache, "--split", "val").output
    against = evaluate(names[0], tiny_cache, against=seeds)["against"]
    assert (against["accuracy"], against["difference"]) == pytest.approx(
        (fmean(scores), scores[0] - fmean(scores)), abs=0.021
    )


def test_more_seeds_join_a_folder_and_none_is_overwritten(tiny_cache, seeds, tmp_path):
    folder = shutil.copytree(seeds, tmp_path / "seeds")
    flags, before = ("--seeds", "1,2", "--holdout", 0.3), files_of(folder)
    assert "seed-2: already holds a run" in error_of(try_training(tiny_cache, folder, *flags, lr=0.02))
    assert files_of(folder) == before
    trained(tiny_cache, folder, *flags, "--resume", lr=0.02)
    assert len(evaluate(folder, tiny_cache)["runs"]) == 4
    assert logged(folder / "seed-2", "seconds") == logged(seeds / "seed-2", "seconds")


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (["--resume"], {"hidden": 16}, "was started with model.hidden = 8, not 16"),
        ([], {"lr": 0.1}, "was started with optim.lr"),
        (["--resume"], {"epochs": 3}, "Name every seed"),
    ],
)
def test_another_model_does_not_join_a_folder_of_seeds(tiny_cache, seeds, flags, settings, message):
    before = files_of(seeds)
    assert message in error_of(
        try_training(tiny_cache, seeds, "--seeds", 5, *flags, **{"lr": 0.02} | settings)
    )
    assert files_of(seeds) == before


def test_a_new_seed_takes_the_folder_s_settings(tiny_cache, seeds, tmp_path):
    shutil.copytree(seeds / "seed-0", tmp_path / "seed-0")
    train(tiny_cache, tmp_path, seeds=[2], resume=True)
    assert logged(tmp_path / "seed-2") == logged(seeds / "seed-2")


def test_different_models_are_not_averaged(tiny_cache, seeds, tiny_run, tmp_path):
    given = seeds / "seed-0", tiny_run("butd"), seeds / "seed-2"
    report = evaluate(given, tiny_cache, against=seeds / "seed-10")
    assert "accuracy" not in report
    assert [(each["name"], each["accuracy"], each["against"]) for each in report["systems"]] == [
        (str(name), alone["accuracy"], alone["against"])
        for name, runs in ((seeds, given[::2]), (given[1], given[1]))
        for alone in [evaluate(runs, tiny_cache, against=seeds / "seed-10")]
    ]
    assert try_scoring(*given, "--cache", tiny_cache, "--split", "val").output.count("\naccuracy ") == 2
    with pytest.raises(InputError, match="names 2 systems"):
        evaluate(seeds, tiny_cache, against=given)
    for seed, folder in enumerate(given[:2]):
        shutil.copytree(folder, tmp_path / f"seed-{seed}")
    assert [each["name"] for each in evaluate(tmp_path, tiny_cache)["systems"]] == [
        f"{tmp_path}/seed-{seed}" for seed in (0, 1)
    ]


def test_without_seeds_a_comparison_prints_no_p_value(tiny_cache, seeds):
    where = "--cache", tiny_cache, "--split", "val", "--against"
    for given, covers in ((seeds / "seed-0", False), (seeds, True)):
        assert scored(given, *where, seeds)["against"]["covers_seeds"] == covers
        assert ("p = " in try_scoring(given, *where, seeds).output) == covers


def test_the_holdout_is_what_training_validated_on(tiny_cache, seeds, own_cache, tmp_path):
    report = evaluate(seeds, tiny_cache, "holdout")
    assert report["questions"] == 9
    assert [each["accuracy"] for each in report["runs"]] == [
        max(logged(seeds / f"seed-{seed}", "val_accuracy")) for seed in (0, 2, 10)
    ]
    other = train(tiny_cache, tmp_path / "other", holdout=0.5, **SETTINGS)
    with pytest.raises(InputError, match="held out other images"):
        evaluate(seeds, tiny_cache, "holdout", against=other)

    asked = question_file(tmp_path / "q.jsonl", {"image_id": 1})
    run(own_cache, "questions", asked, "--split", "train", "--replace")
    with pytest.raises(InputError, match="split 'train' differs"):
        evaluate(other, own_cache, "holdout")
    run(own_cache, "questions", asked, "--split", "holdout")
    outcome = try_scoring(other, "--cache", own_cache, "--split", "holdout")
    assert "on 1 questions" in outcome.output
    assert "the cache's own split" in outcome.messages


def test_predictions_are_the_predictor_s_answers_and_add_up_to_the_accuracy(tiny_cache, seeds):
    folder = seeds / "seed-0"
    rows, predictor = predict(folder, tiny_cache, "val", top=3), Predictor.load(folder)
    for row, sample in zip(rows, VQADataset(tiny_cache, "val"), strict=True):
        assert (row["question_id"], row["image_id"], row["question"]) == (
            sample.question_id,
            sample.image_id,
            sample.question,
        )
        answers = predictor.ask((sample["region"].x, sample["region"].box), sample.question, top=3)
        assert row["top"] == [
            {"answer": answer, "score": pytest.approx(score, abs=1e-5)} for answer, score in answers
        ]
        assert row["top"][0] == {"answer": row["prediction"], "score": row["confidence"]}
    assert 100 * fmean(row["score"] for row in rows) == pytest.approx(
        evaluate(folder, tiny_cache)["accuracy"], abs=0.005
    )


def test_an_ensemble_answers_by_mean_scores_over_different_answer_lists(
    tiny_cache, seeds, tiny_run, tmp_path
):
    (tmp_path / "answers.json").write_text('["zebra", "2", "Blue"]')
    runs = [
        seeds / "seed-0",
        tiny_run("hiecoatt"),
        train(tiny_cache, tmp_path / "few", answers=tmp_path / "answers.json", **SETTINGS),
    ]
    alone, together = (
        [predict(each, tiny_cache, top=99) for each in runs],
        predict(runs, tiny_cache, top=99, ensemble=True),
    )
    for row, *members in zip(together, *alone, strict=True):
        expected = {}
        for one in (one for member in members for one in member["top"]):
            expected[normalize(one["answer"])] = expected.get(normalize(one["answer"]), 0) + one["score"] / 3
        assert {normalize(one["answer"]): one["score"] for one in row["top"]} == pytest.approx(expected)
        assert normalize(row["prediction"]) == max(expected, key=expected.get)
    report = scored(
        *runs, "--cache", tiny_cache, "--split", "val", "--ensemble", "--out", tmp_path / "results.json"
    )
    assert report["accuracy"] == round(100 * fmean(row["score"] for row in together), 2)
    assert report["runs"] == evaluate(runs, tiny_cache)["runs"]
    assert [one["answer"] for one in json.loads((tmp_path / "results.json").read_text())] == [
        row["prediction"] for row in together
    ]


def test_prediction_files_keep_text_as_text(own_cache, tiny_run, tmp_path):
    texts = {-5: '=1+1, "or" what?', "@id": "Café?"}
    records = [
        {"question_id": id, "image_id": 1, "question": text, "answer": None} for id, text in texts.items()
    ]
    run(own_cache, "questions", question_file(tmp_path / "q.jsonl", *records), "--split", "odd")
    rows = predict(tiny_run("butd"), own_cache, "odd")
    for name in ("out.jsonl", "out.CSV"):
        scored(tiny_run("butd"), "--cache", own_cache, "--split", "odd", "--predictions", tmp_path / name)
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines())) == rows
    cells = list(csv.DictReader((tmp_path / "out.CSV").read_text("utf-8").splitlines()))
    assert [(cell["question_id"], cell["question"], cell["score"]) for cell in cells] == [
        ("-5", '\'=1+1, "or" what?', ""),
        ("'@id", "Café?", ""),
    ]
    assert (list(cells[0]), json.loads(cells[0]["top"])) == (list(rows[0]), rows[0]["top"])


def write_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))


def write_csv(path, records):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([records[0], *map(dict.values, records)])


@pytest.mark.parametrize(
    "write", [write_lines, write_csv, lambda path, records: path.write_text(json.dumps(records))]
)
def test_scores_by_any_field_worked_by_hand(own_cache, tiny_run, tmp_path, write):
    """The run says two, so it is right about the first and the last."""
    given = [("two", "Lung", 1), ("3", "Lung", 2), ("3", "[b]liver", None), ("two", None, 2)]
    records = [
        {
            "question_id": id,
            "image_id": 1,
            "question": "How many?",
            "answers": [answer],
            "Body Part": part,
            "level": level,
        }
        for id, (answer, part, level) in enumerate(given)
    ]
    write(tmp_path / "questions", records)
    run(own_cache, "questions", tmp_path / "questions", "--split", "own")
    flags, where = (
        ["--by", "body_part", "--by", "level", "--by", "Answer"],
        ["--cache", own_cache, "--split", "own"],
    )
    report = scored(tiny_run("butd"), *where, *flags, "--out", tmp_path / "results.json")
    del report["cautions"], report["blind"], report["calibration_error"]  # A file cannot give these.
    assert report["by"] == {
        "body_part": {"Lung": 50, "[b]liver": 0},
        "level": {"1": 100, "2": 50},
        "Answer": {"3": 0, "two": 100},
    }
    assert (
        scored("--results", tmp_path / "results.json", "--annotations", tmp_path / "questions", *flags)
        == report
    )
    assert "[b]liver" in try_scoring(tiny_run("butd"), *where, *flags).output
    assert "Body Part, level" in error_of(try_scoring(tiny_run("butd"), *where, "--by", "organ"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cache, seeds: evaluate(seeds, cache, out="a.json"), "--out: needs one answer"),
        (lambda cache, seeds: evaluate(seeds, cache, report="a.html", ensemble=True), "draws one run"),
        (lambda cache, seeds: evaluate(seeds, cache, predictions="a.xlsx"), ".csv or .jsonl"),
        (lambda cache, seeds: evaluate([seeds, seeds / "seed-0"], cache), "named twice"),
        (lambda cache, seeds: evaluate([], cache), "names no run"),
        (lambda cache, seeds: evaluate(seeds, cache, rule="2020"), "no version"),
        (lambda cache, seeds: predict(seeds, cache), "add --ensemble"),
        (lambda cache, seeds: predict(seeds / "seed-0", cache, top=0), "leaves no answer"),
        (lambda cache, seeds: Predictor.load(seeds), "is a folder of seeds. Name one"),
        (lambda cache, seeds: train(cache, "run", hiden=8), "hiden=8: hiden is not a setting"),
        (lambda cache, seeds: train(cache, "run", model=dict), "model.name cannot have this value"),
        (lambda cache, seeds: train(cache, "run", seeds=[1, 1]), "each only once"),
        (lambda cache, seeds: train(cache, "run", seeds=[-1]), "--seeds"),
        (lambda cache, seeds: train(cache, "run", seeds=[1], seed=2), "beside seed"),
        (lambda cache, seeds: train(cache, seeds / "seed-0", seeds=[1]), "neither a folder of seeds"),
        (lambda cache, seeds: train(cache, seeds, resume=True), "neither a run"),
        (lambda cache, seeds: train(cache, "hf://me/run"), "is on the hub"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(tiny_cache, seeds, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as caught:
        call(tiny_cache, seeds)
    assert message in str(caught.value)
    assert not files_of(tmp_path)


def test_a_run_without_a_holdout_says_so(tiny_cache, tiny_run):
    assert "held out no images" in error_of(
        try_scoring(tiny_run("butd"), "--cache", tiny_cache, "--split", "holdout")
    )
