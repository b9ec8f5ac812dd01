"""Each data set's own metric, and a word on whatever undermines a score."""

import html
import json
import os
import shutil
import stat

import numpy as np
import pytest
from PIL import Image

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import Encode, Predictor, VQADataset, predict
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from tests.commands import scored, trained, try_scoring, try_training
from tests.preprocessing.commands import attempt, error_of, files_of, question_file, run
from tests.preprocessing.readers.scratch import write
from tests.preprocessing.readers.test_questions import write_json
from tests.tiny_corpus import WIDTH


def features(folder, ids, scale=1.0, boxes=((0, 0, 40, 40), (20, 20, 90, 90))):
    folder.mkdir(exist_ok=True)
    for id in ids:
        values = np.random.default_rng(id).normal(np.eye(WIDTH)[id % 3] * 3 + 1, 0.3, (2, WIDTH)) * scale
        np.savez(folder / f"{id}.npz", features=values, boxes=boxes, width=100, height=100)
    return folder


def add(cache, split, *records, flags=()):
    path = question_file(cache.parent / f"{split}.jsonl", *({"image_id": 1} | record for record in records))
    return run(cache, "questions", path, "--split", split, "--replace", *flags)


def score_file(folder, annotations, results, *flags):
    files = write_json(folder / "results.json", results), write_json(folder / "annotations.json", annotations)
    return scored("--results", files[0], "--annotations", files[1], *flags)


def aokvqa(id, direct, right, is_difficult=False):
    fields = {
        "choices": ["red", "blue"],
        "correct_choice_idx": right,
        "difficult_direct_answer": is_difficult,
    }
    return {
        "question_id": id,
        "image_id": 1,
        "question": "What color is the shirt?",
        "direct_answers": direct,
    } | fields


AOKVQA = [
    aokvqa("a", ["red"] * 2 + ["pink"] * 8, 0),
    aokvqa("b", ["blue"] * 10, 1),
    aokvqa("c", ["x"] * 10, 1, True),
]


def test_aokvqa_by_direct_answer_and_by_choice(tmp_path):
    results = [
        {"question_id": id, "answer": answer}
        for id, answer in zip("abc", ["red", "blue", "red"], strict=True)
    ]
    report = score_file(tmp_path, AOKVQA, results)
    assert (report["direct_answer"], report["multiple_choice"], report["scored"]) == (83.33, 66.67, 2)
    official = {id: {"direct_answer": "pink", "multiple_choice": "blue"} for id in "abc"}
    assert score_file(tmp_path, AOKVQA, official)["accuracy"] == 50
    report = score_file(tmp_path, AOKVQA, official, "--multiple-choice")
    assert (report["accuracy"], report["metric"]) == (66.67, "A-OKVQA multiple choice")


@pytest.mark.parametrize("flags", [[], ["--multiple-choice"]])
def test_a_run_on_aokvqa_scores_as_its_results_file(tiny_run, own_cache, tmp_path, flags):
    asked, out = write_json(tmp_path / "q.json", AOKVQA), tmp_path / "out.json"
    run(own_cache, "questions", asked, "--split", "a")
    report = scored(tiny_run("dcgcn"), "--cache", own_cache, "--split", "a", "--out", out, *flags)
    assert report["metric"].startswith("A-OKVQA")
    assert scored("--results", out, "--annotations", asked, *flags).items() <= report.items()


def test_vizwiz_s_results_are_keyed_by_image(tmp_path):
    people = [{"answer": text, "answer_confidence": "yes"} for text in ["tea"] * 2 + ["mug"] * 8]
    asked = [{"image": f"VizWiz_val_0{n}.jpg", "question": "What is it?", "answers": people} for n in (1, 2)]
    results = [
        {"image": "VizWiz_val_02.jpg", "answer": "A mug."},
        {"image": "VizWiz_val_01.jpg", "answer": "tea"},
    ]
    report = score_file(tmp_path, asked, results)
    assert (report["accuracy"], report["metric"]) == (80, "VizWiz accuracy")


def test_open_and_closed_questions_in_one_language(tmp_path):
    kinds = [("OPEN", "en", "Liver"), ("CLOSED ", "en", "Yes"), ("OPEN", "zh", "2")]
    asked = [
        {
            "qid": id,
            "img_name": "a.jpg",
            "Frage": "Why?",
            "answer": answer,
            "answer_type": kind,
            "lang": language,
        }
        for id, (kind, language, answer) in enumerate(kinds)
    ]
    results = [{"question_id": id, "answer": "liver"} for id in range(3)]
    report = score_file(tmp_path, asked, results, "--where", "lang=en", "--field", "question=Frage")
    assert [report[key] for key in ("accuracy", "open", "closed", "metric")] == [50, 100, 0, "exact match"]


def test_soft_labels_are_the_targets_and_the_scores(own_cache, tiny_run):
    labels = {"red": 0.8, "green": 0.7, "blue": 0.1}
    add(own_cache, "soft", {"question": "What color is the shirt?", "answer": None, "label": labels})
    table = QuestionTable.read(Cache(own_cache).split("soft"), 14)
    assert soft_targets(table, Vocabulary([], ["blue", "red"]))[1] == pytest.approx([0.1, 0.8])
    sample = VQADataset(own_cache, "soft", transform=Encode(["<unknown>"], ["blue", "red"]))[0]
    assert sample.target[0].tolist() == pytest.approx([0.1, 0.8])
    [row] = predict(tiny_run("dcgcn"), own_cache, "soft")
    assert row["score"] == labels[row["prediction"]]


def test_answers_that_differ_by_a_sign_are_classes_of_their_own(own_cache, tmp_path):
    answers = ["B+", "B-", "-5", "5", "A", "the"]
    add(own_cache, "own", *({"answer": answer} for answer in [*answers, "b+", " "]))
    trained(own_cache, tmp_path / "run", train="own", val="none", epochs=1)
    assert sorted(json.loads((tmp_path / "run/vocabulary.json").read_text())["answers"]) == sorted(answers)


def test_a_score_says_what_it_was_measured_on(tiny_run, own_cache, tmp_path):
    known = {"question": "What color is the shirt?", "answer": "red"}
    odd = {"question": "Is the " + "very " * 20 + "odd okapi red?", "answer": "zebra"}
    records = (
        known,
        known | {"image_id": 2},
        known | {"image_id": 12},
        odd,
        {"question": "Whose okapi?"},
        {"question": " "},
    )
    add(own_cache, "leaky", *records, flags=["--skip-bad"])
    report = scored(
        tiny_run("dcgcn"), "--cache", own_cache, "--split", "leaky", "--report", tmp_path / "a.html"
    )
    page = html.unescape((tmp_path / "a.html").read_text())
    assert "on 5 questions (exact match)" in page
    assert "2021 rule" not in page
    assert all(caution in page for caution in report["cautions"])
    assert [caution.split(",")[0].split(". ")[0] for caution in report["cautions"]] == [
        "the run was trained on 2 of these 3 images and 2 of these 5 questions",
        "1 bad rows were skipped when split 'leaky' was added",
        "2 of 5 questions have unknown words",
        "2 of 5 questions have no answer that the run can give",
    ]


def test_one_question_that_paper_cuts_is_counted(own_cache, tmp_path):
    add(
        own_cache,
        "long",
        *[{"image_id": 12}] * 60,
        {"image_id": 12, "question": "Is it " + "very " * 20 + "red?"},
    )
    trained(own_cache, tmp_path / "run", preset="paper", epochs=1)
    assert (
        "1 of 61 questions are cut short at 14"
        in try_scoring(tmp_path / "run", "--cache", own_cache, "--split", "long").messages
    )


def test_a_score_on_questions_that_chose_the_epoch_says_so(tiny_run, own_cache, tmp_path):
    add(
        own_cache,
        "mixed",
        {"image_id": 12, "question": "What color is the shirt?"},
        {"image_id": 12, "question": "Why?"},
    )
    where = tiny_run("butd"), "--cache", own_cache, "--split"
    assert [scored(*where, name).get("validated_on") for name in ("val", "mixed", "train")] == [15, 1, None]
    shown = try_scoring(*where, "val", "--report", tmp_path / "a.html").output
    assert all(
        "a validation score, not a test" in text for text in (shown, (tmp_path / "a.html").read_text())
    )
    older = shutil.copytree(tiny_run("butd"), tmp_path / "older")
    (older / "inputs.safetensors").unlink()
    assert scored(older, *where[1:], "val")["validated_on"] == 15


def test_a_training_image_is_known_under_another_id_in_another_cache(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    run(first, "images", features(tmp_path / "a", [1]))
    add(first, "train", {})
    trained(first, tmp_path / "run", epochs=1)
    run(second, "images", (tmp_path / "a/1.npz").rename(tmp_path / "a/9.npz"))
    add(second, "test", {"image_id": 9})
    assert (
        "was trained on 1 of these 1 images"
        in try_scoring(tmp_path / "run", "--cache", second, "--split", "test").messages
    )


def test_a_run_is_compared_with_a_results_file(tiny_cache, tiny_run, tmp_path):
    where = "--cache", tiny_cache, "--split", "val"
    scored(tiny_run("butd"), *where, "--out", tmp_path / "other.json")
    of_file, of_run = (
        scored(tiny_run("dcgcn"), *where, "--against", other)
        for other in (tmp_path / "other.json", tiny_run("butd"))
    )
    assert of_file["against"] == of_run["against"]


def test_replaced_features_are_refused_and_added_ones_are_not(own_cache, tmp_path):
    trained(own_cache, out := tmp_path / "run", epochs=1)
    run(own_cache, "images", features(tmp_path / "more", [50]))
    trained(own_cache, out, "--resume", epochs=2)
    run(own_cache, "images", features(tmp_path / "other", [12]), "--replace")
    for outcome in (
        try_training(own_cache, out, "--resume", epochs=3),
        try_scoring(out, "--cache", own_cache, "--split", "val"),
    ):
        assert "1 images, such as 12, have other features" in error_of(outcome)


@pytest.mark.parametrize(("scale", "is_foreign"), [(1, False), (20, True), (0.01, True)])
def test_features_of_another_detector_are_named(tiny_run, tmp_path, caplog, scale, is_foreign):
    run(cache := tmp_path / "cache", "images", features(tmp_path / "x", [50], scale))
    add(cache, "test", {"image_id": 50})
    assert (
        "look unlike" in try_scoring(tiny_run("dcgcn"), "--cache", cache, "--split", "test").messages
    ) == is_foreign
    Predictor.load(tiny_run("dcgcn")).ask(tmp_path / "x/50.npz", "How many?")
    assert ("looks unlike" in caplog.text) == is_foreign


@pytest.mark.parametrize("name", ["model", "state", "inputs"])
def test_overwritten_bytes_are_named(tiny_cache, tiny_run, tmp_path, name):
    path = shutil.copytree(tiny_run("dcgcn"), tmp_path / "run") / f"{name}.safetensors"
    write(path, path.read_bytes()[:-8] + bytes(range(8)))
    outcome = (
        try_training(tiny_cache, path.parent, "--resume", epochs=16, hidden=16, lr=0.02)
        if name == "state"
        else try_scoring(path.parent, "--cache", tiny_cache, "--split", "val")
    )
    assert f"{path}: is damaged" in error_of(outcome)


def test_a_scene_graph_needs_no_boxes_with_an_area(tmp_path):
    scene = {"image_id": 1, "width": 99, "height": 99, "objects": [{"name": "cube", "box": [5, 5, 5, 5]}]}
    assert "warning" not in run(tmp_path / "cache", "images", write_json(tmp_path / "scenes.jsonl", scene))


@pytest.mark.parametrize(
    ("text", "is_foreign"),
    [
        ("Was ist in dem Bild?", True),
        ("De quelle couleur est le chat ?", True),
        ("\u51e0\u4e2a\u80be", True),
        ("Can mass be seen?", False),
    ],
)
def test_other_languages_are_named(own_cache, text, is_foreign):
    path = question_file(
        own_cache.parent / "q.jsonl", {"image_id": 1}, {"image_id": 1, "question": text, "q_lang": "xx"}
    )
    status, messages, _ = attempt(own_cache, "questions", path, "--split=mixed")
    is_named = "1 of 2 questions do not look like English" in messages and "--where q_lang=en" in messages
    assert (status, is_named) == (is_foreign, is_foreign)


@pytest.mark.parametrize("columns", [4, 6])
def test_mmf_s_other_keys_and_a_wrong_size(tiny_run, tmp_path, caplog, columns):
    boxes = np.float32([[0, 0, 50, 40], [150, 100, 200, 150]])
    fractions = boxes / np.float32([900, 300] * 2)
    given = boxes if columns == 4 else np.hstack([fractions, fractions[:, 2:] - fractions[:, :2]])
    np.save(tmp_path / "a.npy", np.ones((2, WIDTH), np.float32))
    np.save(tmp_path / "a_info.npy", {"boxes": given, "image_w": 900, "image_h": 300})
    shown = Predictor.load(tiny_run("dcgcn")).explain(
        tmp_path / "a.npy", "What?", photo=Image.new("RGB", (200, 150))
    )
    np.testing.assert_allclose(shown.boxes, boxes, atol=1e-3)
    assert shown.image_size == (200, 150)
    assert "900 x 300 by its features, but the photo is 200 x 150" in caplog.text


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--seeds=0"]])
@pytest.mark.parametrize("name", ["config.json", "run.json", "manifest.json"])
def test_somebody_else_s_folder_is_left_untouched(tiny_cache, tmp_path, name, flags):
    path = write(tmp_path / name, '{"format": 1, "lr": 3}')
    assert "Give --out a new folder" in error_of(try_training(tiny_cache, tmp_path, *flags))
    error_of(attempt(tmp_path, "images", tiny_cache.parent / "regions.tsv"))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], '{"format": 1, "lr": 3}')


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_outputs_follow_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        run(tmp_path / "cache", "images", features(tmp_path / "x", [1]))
        add(tmp_path / "cache", "train", {})
        trained(tmp_path / "cache", tmp_path / "run", epochs=1)
    finally:
        os.umask(before)
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in files_of(tmp_path)} == {mode}


def test_outputs_go_through_links_and_never_replace_an_input(own_cache, tiny_run, tmp_path):
    folder, link = shutil.copytree(tiny_run("dcgcn"), tmp_path / "run"), tmp_path / "link.json"
    link.symlink_to("target.json")
    where = folder, "--cache", own_cache, "--split", "val"
    scored(*where, "--out", link)
    assert link.is_symlink()
    assert len(json.loads((tmp_path / "target.json").read_text())) == 15
    before = files_of(tmp_path)
    for flags in (
        ("--out", folder / "config.json"),
        ("--out", own_cache / "manifest.json"),
        ("--predictions", folder / "metrics.jsonl"),
        ("--out", link, "--against", tmp_path / "target.json"),
        ("--out", tmp_path / "x.jsonl", "--predictions", tmp_path / "x.jsonl"),
    ):
        assert "another name" in error_of(try_scoring(*where, *flags))
    assert files_of(tmp_path) == before
