"""Folds, groups and calibration, through `train`, `evaluate` and `predict`."""

import json
import shutil
from statistics import fmean

import numpy as np
import pytest

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import InputError, add_images, add_questions, evaluate, predict, split, train
from dcgcn_pyg.evaluation import summary
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.dividing import held_out_by
from tests.commands import TINY, logged, scored, try_scoring

SETTINGS = TINY | {"model": "butd", "answer_hidden": 8, "epochs": 1, "batch_size": 32, "train": "all"}
IMAGES = 24  # Two are of each patient, and the last is a copy of the first.


def patients(image_ids):
    return {int(image_id) // 2 for image_id in image_ids}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder, features = (
        tmp_path_factory.mktemp("cache"),
        np.random.default_rng(0).normal(size=(IMAGES - 1, 1, 4)),
    )
    regions = {"boxes": [[0, 0, 5, 5]], "width": 9, "height": 9}
    add_images(folder, ((n, regions | {"features": features[n % (IMAGES - 1)]}) for n in range(IMAGES)))
    rows = [
        {"image_id": n, "question": text, "answer": answer, "patient": f"P{n // 2}"}
        for n in range(IMAGES)
        for text, answer in (("Whose is it?", f"patient {n // 2}"), ("Is it a scan?", "yes"))
    ]
    add_questions(folder, rows, "all")
    add_questions(folder, [row | {"question": "What?"} for row in rows[::2]], "again")
    split(folder, "all", into={"train": 0.6, "test": 0.4}, group="patient")
    return folder


@pytest.fixture(scope="module")
def folds(cache, tmp_path_factory):
    return train(cache, tmp_path_factory.mktemp("folds"), folds=3, group="Patient", holdout=0.25, **SETTINGS)


def test_no_patient_and_no_copy_is_on_two_sides(cache, folds):
    runs, images = [Run.open(folds / f"fold-{fold}") for fold in range(3)], Cache(cache).features("default")
    held = [held_out_by(run, Cache(cache)) for run in runs]
    assert sorted(int(image_id) for each in held for image_id in each.fold) == list(range(IMAGES))
    for run, (fold, holdout, _) in zip(runs, held, strict=True):
        trained = {int(answer.split()[1]) for answer in run.vocabulary.answers if answer != "yes"}
        assert sorted([*trained, *patients(fold), *patients(holdout)]) == list(range(IMAGES // 2))
        assert ("0" in fold, "0" in holdout) == ("23" in fold, "23" in holdout)
        assert not np.isin(np.array(images.contents(list(fold)), np.uint64), run.inputs.trained_images).any()
        assert len(run.inputs.validated_questions) == 2 * len(holdout - {"23"})


def test_a_validation_split_loses_the_images_of_the_fold(cache, tmp_path):
    cache = shutil.copytree(cache, tmp_path / "cache")
    rows = [{"image_id": n, "question": "Is it?", "answer": "yes" if n % 2 else "no"} for n in range(IMAGES)]
    add_questions(cache, rows, "plain")
    run = Run.open(
        train(cache, tmp_path / "run", folds=3, fold=1, val="again", **SETTINGS | {"train": "plain"})
    )
    fold = held_out_by(run, Cache(cache)).fold
    assert len(run.inputs.validated_questions) == len(set(map(str, range(IMAGES - 1))) - fold)
    assert run.calibration is None  # The others were trained on.


def test_other_images_of_the_folds_patients_are_not_validated_on(cache, tmp_path):
    other = shutil.copytree(cache, tmp_path / "cache")
    rows = [{"image_id": n, "question": "What?", "answer": "yes", "patient": n // 2} for n in range(22)]
    add_questions(other, rows[:16:2], "even")
    add_questions(other, rows[1::2], "odd")
    settings = SETTINGS | {"train": "even", "val": "odd", "folds": 2, "fold": 0, "group": "patient"}
    run = Run.open(train(other, tmp_path / "run", **settings))
    assert (len(held_out_by(run, Cache(other)).fold), len(run.inputs.validated_questions)) == (4, 3)


def test_each_question_is_scored_once_by_the_fold_that_held_it_out(cache, folds, tmp_path):
    alone = [predict(folds / f"fold-{fold}", cache, "holdout") for fold in range(3)]
    rows = predict(folds, cache, "holdout")
    assert [row["question_id"] for row in rows] == [each.question_id for each in Cache(cache).split("all")]
    assert all(row in rows for own in alone for row in own)
    assert predict(folds, cache, "holdout", ensemble=True) == rows
    where = "--cache", cache, "--split", "holdout"
    report = scored(folds, *where, "--by", "question", "--out", tmp_path / "results.json")
    assert report["accuracy"] == round(100 * fmean(row["score"] for row in rows), 2)
    assert [each["accuracy"] for each in report["runs"]] == [
        round(100 * fmean(row["score"] for row in own), 2) for own in alone
    ]
    assert len(json.loads((tmp_path / "results.json").read_text())) == 2 * IMAGES
    # No other patient's questions name this one, so the blind baseline gets only the yeses.
    assert (report["blind"], report["group"], report["clusters"]) == (50, "Patient", IMAGES // 2)
    assert report["by_intervals"]["question"]["Whose is it?"] == {
        "count": IMAGES,
        "interval": [0, pytest.approx(28.8, abs=0.1)],
    }
    assert "validated_on" not in report
    assert "over 12 values of Patient" in try_scoring(folds, *where, "--by", "question").output


def test_folds_resume_with_the_settings_that_they_were_given(cache, folds, tmp_path):
    cut = shutil.copytree(folds, tmp_path / "cut", ignore=shutil.ignore_patterns("fold-2"))
    with pytest.raises(InputError, match="only 2 of its 3 folds"):
        evaluate(cut, cache, "holdout")
    for changes, message in (({"resume": False}, "already holds"), ({"folds": 4}, "data.folds = 3, not 4")):
        with pytest.raises(InputError, match=message):
            train(cache, cut, **{"resume": True, "folds": 3} | changes)
    train(cache, cut, resume=True)
    assert logged(cut / "fold-2") == logged(folds / "fold-2")
    assert predict(cut, cache, "holdout") == predict(folds, cache, "holdout")
    with pytest.raises(InputError, match="do not hold out each of the questions once"):
        evaluate(cut / "fold-0", cache, "holdout", against=folds)


def test_folds_with_seeds_are_one_system_in_a_table(cache, folds, tmp_path):
    both = train(cache, tmp_path / "both", folds=2, seeds=[0, 1], **SETTINGS)
    report = evaluate([folds, both], cache, "holdout", table=tmp_path / "table.md")
    assert [(each["name"], len(each["runs"])) for each in report["systems"]] == [
        (str(folds), 3),
        (str(both), 4),
    ]
    seeds = [
        evaluate([both / f"fold-{fold}/seed-{seed}" for fold in (0, 1)], cache, "holdout") for seed in (0, 1)
    ]
    first, second = report["systems"]
    assert second["accuracy"] == pytest.approx(fmean(each["accuracy"] for each in seeds), abs=0.011)
    assert second["against_first"]["difference"] == pytest.approx(
        second["accuracy"] - first["accuracy"], abs=0.011
    )
    assert len((tmp_path / "table.md").read_text().splitlines()) == 4


def test_the_deviation_of_folds_with_seeds_is_over_the_folds(cache, tmp_path, monkeypatch):
    both = train(cache, tmp_path, folds=2, seeds=[0, 1], **SETTINGS)
    accuracies = iter([10.0, 50.0, 20.0, 60.0])  # The folds' means are 30 and 40.
    monkeypatch.setattr(summary, "percent", lambda _: next(accuracies))
    assert evaluate(both, cache, "holdout")["std"] == 7.07


def test_a_split_s_group_is_used_without_a_flag(cache, tmp_path):
    run = train(cache, tmp_path / "run", **SETTINGS | {"train": "train", "holdout": 0.3})
    assert Run.open(run).config.data.group == "patient"
    by_patient, by_image = evaluate(run, cache, "test"), evaluate(run, cache, "test", group="image_id")
    assert 2 * by_patient["clusters"] == by_image["clusters"] == by_image["questions"] / 2

    other = shutil.copytree(cache, tmp_path / "cache")
    add_questions(other, [{"image_id": 1, "question": "New?", "answer": "no"}], "train", replace=True)
    report = evaluate(run, other, "all")
    assert ("blind" in report, "split 'train'" in report["no_blind"]) == (False, True)


def test_calibration_changes_confidences_and_no_answer(cache, folds, tmp_path):
    plain = shutil.copytree(folds / "fold-0", tmp_path / "plain")
    record = json.loads((plain / "run.json").read_text())
    del record["calibration"], record["calibrates"]  # as earlier releases wrote it
    (plain / "run.json").write_text(json.dumps(record))
    before, after = (predict(run, cache, "all") for run in (plain, folds / "fold-0"))
    for old, new in zip(before, after, strict=True):
        assert [each["answer"] for each in old["top"]] == [each["answer"] for each in new["top"]]
        assert old["confidence"] != new["confidence"]
    assert predict(train(cache, plain, resume=True), cache, "all") == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 10**9}, "at most 10,000"),
        ({"folds": 12, "group": "patient"}, "only 11 distinct"),
        ({"folds": 2, "group": "doctor"}, "has no such field"),
    ],
)
def test_impossible_folds_are_refused(cache, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(cache, tmp_path, **SETTINGS | settings)
