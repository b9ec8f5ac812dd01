import io
import json
import re

import numpy as np
import pytest

from dcgcn_pyg import InputError, Predictor, predict
from dcgcn_pyg.api.ranking import BATCH_SIZES
from dcgcn_pyg.cli.ask import main
from tests.commands import call
from tests.preprocessing.commands import error_of, question_file
from tests.tiny_corpus import WIDTH


@pytest.fixture
def ask(tiny_cache, tiny_run):
    features = tiny_cache.parent / "regions.tsv"
    return lambda *arguments: call(main, [tiny_run("dcgcn"), features, "--image", 13, *arguments])


def test_json_holds_ranked_answers_and_unknown_words_are_mentioned(ask):
    outcome = ask("What color is the fez?", "--json", "--top", 2)
    document = json.loads(outcome.output)
    assert [list(answer) for answer in document["answers"]] == [["answer", "score"]] * 2
    assert document["unknown_words"] == ["fez"]
    assert "never had these words: fez" in outcome.messages


def test_without_a_question_it_answers_each_line_and_outlives_a_bad_one(ask, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("What color is the shirt?\n\n?!\nHow many?\n"))
    outcome = ask("--json")
    assert [json.loads(line)["answers"][0]["answer"] for line in outcome.output.splitlines()] == [
        "green",
        "two",
    ]
    assert "has no words" in error_of(outcome)


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.html", b"<!doctype"), ("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")],
)
def test_the_suffix_chooses_the_format(ask, tmp_path, name, start):
    assert ask("How many?", "--explain", tmp_path / name).status == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--explain", "a.docx"], ".html or .png"),
        (["--explain", "absent/a.html"], "a folder that exists"),
        (["--explain", "a.png", "--figure", "trees"], "tree-layer-1"),
        (["--explain", "a.png", "--photo", "a.png"], "which this command reads"),
    ],
)
def test_a_wrong_output_is_named_and_nothing_is_written(ask, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    assert message in error_of(ask("How many?", *flags))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", ["dcgcn", "ban"])
def test_a_file_of_questions_is_answered_as_evaluation_does(tiny_cache, tiny_run, monkeypatch, model):
    monkeypatch.setitem(BATCH_SIZES, "cpu", 2)
    outcome = call(
        main,
        [
            tiny_run(model),
            "--questions",
            tiny_cache.parent / "v2_OpenEnded_mscoco_val2014_questions.json",
            "--top",
            2,
        ],
    )
    for line, row in zip(
        outcome.output.splitlines(), predict(tiny_run(model), tiny_cache, top=2), strict=True
    ):
        same = {key: row[key] for key in ("question_id", "image_id", "question", "prediction")}
        answers = [one | {"score": pytest.approx(one["score"], abs=1e-5)} for one in row["top"]]
        cautions = {"unknown_words": [], "unfamiliar": False, "remarks": []}
        assert json.loads(line) == same | {"answers": answers} | cautions


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image_id": 99}, "lacks 1 of the images of"),
        ({"question": "?!"}, "line 2: the question has no words"),
        ({"image_id": None}, "line 2: has no image_id"),
    ],
)
def test_a_bad_row_stops_a_file_before_any_answer(tiny_cache, tiny_run, tmp_path, record, message):
    asked = question_file(tmp_path / "q.jsonl", {"image_id": 1}, {"image_id": 2} | record)
    outcome = call(main, [tiny_run("dcgcn"), "--questions", asked, "--images", tiny_cache.parent])
    assert message in error_of(outcome)
    assert not outcome.output


@pytest.mark.parametrize(
    "flags", [[], ["a.jpg", "--questions=q"], ["a.jpg", "--images=."], ["--questions=q", "--explain=a.html"]]
)
def test_the_two_forms_do_not_mix(flags):
    assert call(main, ["run", *flags]).status == 2


def test_a_question_with_choices_is_answered_from_among_them(tiny_cache, tiny_run, tmp_path):
    row = {"image_id": 13, "question": "What color is the shirt?"}
    asked = question_file(tmp_path / "q.jsonl", row | {"choices": ["mauve", "", "red"], "answer": "red"}, row)
    outcome = call(main, [tiny_run("dcgcn"), "--questions", asked, "--images", tiny_cache.parent])
    chosen, free = map(json.loads, outcome.output.splitlines())
    assert [each["answer"] for each in chosen["answers"]] == ["red", "mauve"]
    assert (chosen["prediction"], free["prediction"]) == ("red", "green")


def test_an_image_in_another_folder_is_another_image_unless_one_says_so(tiny_run, tmp_path):
    (tmp_path / "train").mkdir()
    np.savez(
        tmp_path / "train" / "0.npz", features=np.eye(1, WIDTH), boxes=[[0, 0, 60, 60]], width=90, height=90
    )
    (asked := tmp_path / "asked.csv").write_text("image,question\ntest/0,What is it?\n")
    predictor = Predictor.load(tiny_run("dcgcn"))
    with pytest.raises(InputError, match="add --ignore-folders"):
        predictor.ask_file(asked)
    assert predictor.ask_file(asked, ignore_folders=True)[0]["prediction"]


def test_the_table_leaves_out_negligible_answers_unless_top_asks_for_them(ask):
    question = "What color is the shirt?"
    scores = [each["score"] for each in json.loads(ask(question, "--json").output)["answers"]]
    assert scores[-1] < 0.02
    assert re.findall(r"\d\.\d\d", ask(question, "--top", 5).output) == [f"{score:.2f}" for score in scores]
    assert re.findall(r"\d\.\d\d", ask(question).output) == [
        f"{score:.2f}" for score in scores if score >= 0.02
    ]
