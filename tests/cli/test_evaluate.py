import json
import shutil

import pytest
import torch

from dcgcn_pyg.cli.preprocess import main as preprocess
from tests.commands import call, scored, trained, try_scoring
from tests.preprocessing.commands import error_of, feature_file, question_file
from tests.preprocessing.readers.feature_writers import make_images
from tests.tiny_corpus import questions


@pytest.fixture(scope="module")
def run(tiny_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    trained(tiny_cache, folder)
    return folder


@pytest.fixture
def annotations(tiny_cache):
    return tiny_cache.parent / "v2_mscoco_val2014_annotations.json"


def results_file(folder, change=lambda results: results, encoding="utf-8"):
    results = [{"question_id": question.question_id, "answer": "3"} for question in questions("val")]
    (folder / "results.json").write_text(json.dumps(change(results)), encoding)
    return folder / "results.json"


@pytest.mark.parametrize("rule", ["2021", "2017"])
def test_a_run_s_results_file_scores_as_the_run_does(tiny_cache, run, annotations, tmp_path, rule):
    out = tmp_path / "results.json"
    report = scored(run, "--cache", tiny_cache, "--split", "val", "--out", out, "--rule", rule)
    results = json.loads(out.read_text())
    assert [result["question_id"] for result in results] == [asked.question_id for asked in questions("val")]
    assert {tuple(result) for result in results} == {("question_id", "answer")}
    del report["validated_on"]  # Only a run knows what chose its epoch.
    del report["blind"], report["calibration_error"]  # A file cannot give these.
    assert scored("--results", out, "--annotations", annotations, "--rule", rule) == report


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda results: results[::-1], "utf-8"),
        (lambda results: results, "utf-8-sig"),
        (lambda results: [result | {"answer": 3, "score": 0.5} for result in results], "utf-8"),
        (
            lambda results: [result | {"question_id": str(result["question_id"])} for result in results],
            "utf-8",
        ),
        (
            lambda results: [result | {"question_id": float(result["question_id"])} for result in results],
            "utf-8",
        ),
    ],
)
def test_a_score_worked_by_hand(annotations, tmp_path, change, encoding):
    """Two of ten people said 3, to a third of the questions."""
    report = scored("--results", results_file(tmp_path, change, encoding), "--annotations", annotations)
    assert (report["accuracy"], report["questions"]) == (20, 15)
    assert report["by_answer_type"] == {"number": 60, "other": 0, "yes/no": 0}
    assert report["by_question_type"] == {"how many": 60, "is the": 0, "what color is the": 0}


def test_the_table_ends_with_the_score(annotations, tmp_path):
    outcome = try_scoring("--results", results_file(tmp_path), "--annotations", annotations)
    assert outcome.output.endswith("accuracy 20.00 on 15 questions (VQA accuracy, 2021 rule)\n")


def test_one_s_own_questions_serve_as_annotations(tmp_path):
    own = question_file(tmp_path / "q.jsonl", {"question_id": "a", "answer": "Three"}, {"question_id": "b"})
    results = results_file(tmp_path, lambda _: [{"question_id": name, "answer": "3"} for name in "ab"])
    assert scored("--results", results, "--annotations", own)["accuracy"] == 50


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda results: results[1:], "lacks 1 of the questions"),
        (
            lambda results: [*results, {"question_id": 7, "answer": "no"}],
            "answers 1 questions that are not in",
        ),
        (lambda results: results + results[:1], "record 16: answers question 120 again"),
        (lambda results: [{"question_id": 120}], "record 1"),
        (lambda results: {"120": "yes"}, "results.json"),
    ],
)
def test_wrong_results_are_named(annotations, tmp_path, change, message):
    outcome = try_scoring("--results", results_file(tmp_path, change), "--annotations", annotations)
    assert message in error_of(outcome)


def test_questions_without_answers_get_results_and_no_score(tiny_cache, run, tmp_path):
    cache = shutil.copytree(tiny_cache, tmp_path / "cache")
    (tmp_path / "q.jsonl").write_text('{"question_id": "x", "image_id": 1, "question": "Whose zebra?"}\n')
    call(preprocess, ["questions", tmp_path / "q.jsonl", "--split", "test", "--cache", cache])
    report = scored(run, "--cache", cache, "--split", "test", "--out", tmp_path / "results.json")
    assert (report["accuracy"], report["questions"]) == (None, 1)
    assert json.loads((tmp_path / "results.json").read_text())[0]["question_id"] == "x"


def test_scoring_the_training_split_warns(tiny_cache, run):
    assert "not a test score" in try_scoring(run, "--cache", tiny_cache, "--split", "train").messages


def test_features_made_another_way_are_refused(tiny_cache, run, tmp_path):
    cache = shutil.copytree(tiny_cache, tmp_path / "cache")
    other = feature_file(tmp_path / "other.tsv", make_images(width=5))
    call(preprocess, ["images", other, "--features", "other", "--cache", cache])
    outcome = try_scoring(run, "--cache", cache, "--split", "val", "--features", "other")
    assert "was trained on" in error_of(outcome)


def replace_text(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", replace_text('"format": 3', '"format": 4'), "format 4"),
        ("run.json", lambda path: path.unlink(), "is not a run"),
        ("config.json", replace_text('"hidden": 8', '"hidden": 16'), "do not fit its settings"),
        ("vocabulary.json", replace_text("]", ""), "vocabulary.json: is damaged"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        ("model.safetensors", lambda path: torch.save({}, path), "is damaged"),
        ("model.safetensors", lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_damaged_run_is_named(tiny_cache, run, tmp_path, name, damage, message):
    damage(shutil.copytree(run, tmp_path / "run") / name)
    assert message in error_of(try_scoring(tmp_path / "run", "--cache", tiny_cache, "--split", "val"))


def test_the_two_forms_do_not_mix(run):
    outcome = try_scoring(run, "--results", "results.json")
    assert outcome.status == 2
    assert "give either" in outcome.messages


def test_two_results_files_are_compared_by_image(annotations, tmp_path):
    (tmp_path / "other").mkdir()
    worse = results_file(
        tmp_path / "other", lambda results: [each | {"answer": "?"} for each in results[::-1]]
    )
    arguments = "--results", results_file(tmp_path), "--annotations", annotations, "--against", worse
    interval = [-100, 100]  # Five images agree by chance one time in 16, so they rule out no difference.
    expected = {"accuracy": 0, "difference": 20, "interval": interval, "images": 5, "covers_seeds": False}
    assert scored(*arguments)["against"] == expected | {"p_value": pytest.approx(2 / 32, abs=0.01)}
    assert "against 0.00: +20.00, 95% interval -100.00 to +100.00" in try_scoring(*arguments).output


def test_two_runs_are_compared(tiny_cache, run, tmp_path):
    trained(tiny_cache, tmp_path, model="butd")
    where = "--cache", tiny_cache, "--split", "val"
    report, other = scored(run, *where, "--against", tmp_path), scored(tmp_path, *where)
    assert report["against"]["accuracy"] == other["accuracy"]
    assert report["against"]["difference"] == pytest.approx(report["accuracy"] - other["accuracy"], abs=0.011)


def test_multiple_choice_takes_the_best_that_is_offered(tiny_cache, run, tmp_path):
    cache, out = shutil.copytree(tiny_cache, tmp_path / "cache"), tmp_path / "results.json"
    known = json.loads((run / "vocabulary.json").read_text())["answers"]
    offers = [known, known[::-1], ["zebra", "Blue."], ["zebra", "okapi"]]
    asked = question_file(
        tmp_path / "q.jsonl",
        *({"image_id": 1, "answer": None, "multiple_choices": offer} for offer in offers),
    )
    call(preprocess, ["questions", asked, "--split", "mc", "--cache", cache])

    def answers(*flags):
        scored(run, "--cache", cache, "--split", "mc", "--out", out, *flags)
        return [result["answer"] for result in json.loads(out.read_text())]

    *chosen, among_unknown = answers("--multiple-choice")
    assert chosen == [*answers()[:2], "Blue."]
    assert among_unknown in offers[-1]
    assert "have no choices" in error_of(
        try_scoring(run, "--cache", cache, "--split", "val", "--multiple-choice")
    )


def test_an_accent_is_one_value_however_it_is_encoded(tmp_path):
    own = question_file(
        tmp_path / "q.jsonl", {"place": "caf\u00e9"}, {"place": "cafe\u0301", "answer": "dog"}
    )
    results = results_file(tmp_path, lambda _: [{"question_id": id, "answer": "cat"} for id in (1, 2)])
    assert scored("--results", results, "--annotations", own, "--by", "place")["by"] == {
        "place": {"café": 50}
    }


def test_annotations_in_a_csv_file_get_that_format_s_error(tmp_path):
    (tmp_path / "q.csv").write_text("Bild,question,answer\n1,What?,cat\n")
    outcome = try_scoring("--results", results_file(tmp_path), "--annotations", tmp_path / "q.csv")
    assert "--field image_id=Bild" in error_of(outcome)
