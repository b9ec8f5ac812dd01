"""What is trained on and what is scored stay apart: also after a correction, and without the flag again."""

import shutil
from statistics import fmean

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import InputError, add_images, add_questions, evaluate, predict, split, train
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training import dividing, holdouts
from tests.commands import TINY, scored, try_scoring
from tests.preprocessing.conftest import color_extractor  # noqa: F401

SETTINGS = TINY | {"model": "butd", "answer_hidden": 8, "epochs": 1, "batch_size": 64}
IMAGES = 24  # Two are of each patient.


def rows(images=range(IMAGES), patient=lambda image: f"P {image // 2}"):
    """Each image has an answer of its own, so a run's list tells which images it trained on."""
    return [
        {"image_id": n, "question": "Which is it?", "answer": f"image {n}", "patient": patient(n)}
        for n in images
    ]


def corrected(image):
    return "P 0" if image == 7 else f"P {image // 2}"


def trained_images(run):
    return {int(answer.split()[1]) for answer in Run.open(run).vocabulary.answers}


def images_in(cache, name):
    return {int(record.image_id) for record in Cache(cache).split(name)}


def has_whole_patients(images):
    return all(image ^ 1 in images for image in images)


def random_images(folder, count, width=4):
    features = np.random.default_rng(0).normal(size=(count, 1, width))
    regions = {"boxes": [[0, 0, 5, 5]], "width": 9, "height": 9}
    add_images(folder, ((n, regions | {"features": each}) for n, each in enumerate(features)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    random_images(folder, IMAGES)
    add_questions(folder, rows(), "all")
    return folder


@pytest.fixture
def cache(original, tmp_path):
    return shutil.copytree(original, tmp_path / "cache")


@pytest.fixture(scope="module")
def folds(original, tmp_path_factory):
    return train(
        original, tmp_path_factory.mktemp("folds"), train="all", folds=3, group="patient", **SETTINGS
    )


def without_stored_division(folder):
    for path in folder.rglob("inputs.safetensors"):
        Inputs.load(path)._replace(division=None).save(path)


def test_folds_are_scored_as_they_were_trained_after_a_patient_is_corrected(cache, folds):
    before = predict(folds, cache, "holdout")
    add_questions(cache, rows(patient=corrected), "all", replace=True)
    assert predict(folds, cache, "holdout") == predict(folds, cache, "folds") == before
    for fold in range(3):
        tested = {int(row["image_id"]) for row in predict(folds / f"fold-{fold}", cache, "folds")}
        assert tested == set(range(IMAGES)) - trained_images(folds / f"fold-{fold}")


def test_a_study_continues_with_its_folds_after_a_correction(cache, folds, tmp_path):
    cut = shutil.copytree(folds, tmp_path / "cut", ignore=shutil.ignore_patterns("fold-2"))
    add_questions(cache, rows(patient=corrected), "all", replace=True)
    train(cache, cut, resume=True)
    assert predict(cut, cache, "holdout") == predict(folds, cache, "holdout")


def test_an_earlier_run_keeps_its_folds_or_is_refused(cache, tmp_path, monkeypatch):
    def spaced(image):
        return f"P{' ' if image % 2 else chr(0xA0)}{image // 2}"

    add_questions(cache, rows(patient=spaced), "all", replace=True)
    with monkeypatch.context() as as_released:
        as_released.setattr(dividing, "group_of", holdouts.earlier_group)
        run = train(cache, tmp_path / "run", train="all", folds=3, fold=0, group="patient", **SETTINGS)
    without_stored_division(run)
    tested = {int(row["image_id"]) for row in predict(run, cache, "folds")}
    assert tested == set(range(IMAGES)) - trained_images(run)
    assert not has_whole_patients(tested)

    add_questions(cache, rows(), "all", replace=True)
    with pytest.raises(InputError, match="values of patient have changed"):
        evaluate(run, cache, "folds")


def test_a_group_holds_for_later_divisions_and_outlives_a_correction(cache, tmp_path):
    split(cache, "all", into={"train": 0.8, "test": 0.2}, group="patient")
    split(cache, "train", into={"fit": 0.5, "dev": 0.5})
    assert has_whole_patients(images_in(cache, "fit"))
    add_questions(cache, [row | {"note": "checked"} for row in rows()], "all", replace=True)
    run = train(cache, tmp_path / "run", train="all", folds=3, fold=0, **SETTINGS)
    assert has_whole_patients(trained_images(run))
    split(cache, "all", into={"a": 0.5, "b": 0.5}, group="image_id")
    assert not has_whole_patients(images_in(cache, "a"))


@pytest.mark.parametrize(
    "spellings",
    [
        ("P {}", "P\u00a0{}"),
        ("P {}", "p  {}\u200b"),
        ("P-{}", "\uff30\u2011{}"),
        ("x" * 300 + "{}", "X" * 300 + "{}"),
    ],
    ids=["no-break space", "invisible", "wide", "long"],
)
def test_each_patient_is_one_group_however_it_is_typed(cache, folds, spellings):
    add_questions(cache, rows(patient=lambda n: spellings[n % 2].format(n // 2)), "typed")
    assert evaluate(folds / "fold-0", cache, "typed", group="patient")["clusters"] == IMAGES // 2
    split(cache, "typed", into={"a": 0.5, "b": 0.5}, group="patient")
    assert has_whole_patients(images_in(cache, "a"))


def test_given_splits_whose_patients_overlap(cache, tmp_path):
    add_questions(cache, rows(range(0, 12, 2)), "train")
    add_questions(cache, rows([1, 3, 20, 21, 22]), "val")
    run = train(cache, tmp_path / "run", group="patient", **SETTINGS)
    report = evaluate(run, cache, "val")
    assert (report["validated_on"], report["new_groups"]) == (3, {"accuracy": 0, "scored": 3})
    assert any("trained on the patient of 2 of these 5 questions" in each for each in report["cautions"])
    printed = try_scoring(run, "--cache", cache, "--split", "val").output
    assert "on the 3 questions whose patient was not trained on: 0.00" in printed


@pytest.mark.usefixtures("color_extractor")
def test_the_same_pixels_in_other_files_stay_together(tmp_path):
    cache = tmp_path / "cache"
    (photos := tmp_path / "photos").mkdir()
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "exported again")
    for n in range(0, IMAGES, 2):
        photo = Image.new("RGB", (20, 20), (10 * n, 5, 0))
        photo.save(photos / f"{n}.png")
        if n % 4:
            photo.save(photos / f"{n + 1}.bmp")
        else:
            photo.save(photos / f"{n + 1}.png", pnginfo=comment)
    add_images(cache, photos)
    add_questions(cache, rows(), "all")
    split(cache, "all", into={"train": 0.5, "test": 0.5})
    assert len(images_in(cache, "train")) == IMAGES // 2
    assert has_whole_patients(images_in(cache, "train"))
    run = train(cache, tmp_path / "run", train="all", folds=3, fold=0, **SETTINGS)
    assert has_whole_patients(trained_images(run))

    add_questions(cache, rows(range(0, IMAGES, 2)), "originals")
    add_questions(cache, rows(range(1, IMAGES, 2)), "copies")
    run = train(cache, tmp_path / "given", train="originals", **SETTINGS)
    assert "trained on 12 of these 12 images" in evaluate(run, cache, "copies")["cautions"][0]


def test_rows_can_be_named(original, folds, tmp_path):
    runs = folds / "fold-0", folds / "fold-1"
    where = "--cache", original, "--split", "folds", "--table", tmp_path / "table.md"
    assert scored(folds, *where, "--name", "Ours, small")["systems"][0]["name"] == "Ours, small"
    header, _, row = (tmp_path / "table.md").read_text().splitlines()
    assert (row.startswith("| Ours, small |"), "SD (folds)" in header) == (True, True)
    with pytest.raises(InputError, match="is given 2 times for 1 rows"):
        evaluate(runs, original, "folds", names=["a", "b"])


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """The answers are random, so a model that learns them by heart is right on a quarter of new images."""
    folder = tmp_path_factory.mktemp("noise")
    random_images(folder, 600, width=64)
    answers = np.random.default_rng(1).choice(["red", "green", "blue", "pink"], 600).tolist()
    asked = [
        {"image_id": n, "question": "What color?", "answer": answer, "patient": n // 4, "hospital": n % 2}
        for n, answer in enumerate(answers)
    ]
    add_questions(folder, asked[:400], "train")
    add_questions(folder, asked[400:], "test")
    add_questions(folder, [row | {"question": "Which hue?"} for row in asked[:400:4]], "reworded")
    return folder


@pytest.mark.parametrize("val", ["none", "reworded"])
def test_a_run_without_new_images_to_validate_on_is_calibrated(noise, tmp_path, val):
    sizes = {"epochs": 25, "hidden": 32, "answer_hidden": 32, "lr": 0.02, "dropout": 0, "batch_size": 200}
    run = train(noise, tmp_path, val=val, margin=100, **SETTINGS | sizes)
    assert evaluate(run, noise, "train")["accuracy"] > 80
    predictions = predict(run, noise, "test")
    accuracy = fmean(row["score"] for row in predictions)
    assert fmean(row["confidence"] for row in predictions) == pytest.approx(accuracy, abs=0.12)


def test_calibration_takes_a_tenth_at_most_in_whole_groups_that_fit(noise, tmp_path):
    def set_aside(name, **settings):
        run = Run.open(train(noise, tmp_path / name, **SETTINGS, **settings))
        images = set(map(int, dividing.held_out_by(run, Cache(noise)).calibration))
        assert len(run.inputs.trained_images) == 400 - len(images)
        assert (run.calibration is not None) == bool(images)
        return images

    by_patient = set_aside("patient", group="patient")
    assert (len(by_patient), len({image // 4 for image in by_patient})) == (40, 10)
    assert len(set_aside("hospital", group="hospital")) == 40
    assert set_aside("declined", calibration_share=0) == set()


def test_a_large_set_gives_up_few_questions():
    ids = list(map(str, range(20_000)))
    ties = holdouts.Ties({each: set() for each in ids}, {}, None)
    assert len(holdouts.calibration_images(ties, dict.fromkeys(ids, 5), 10_000)) == 100
