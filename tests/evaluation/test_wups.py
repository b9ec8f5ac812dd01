import json
from pathlib import Path

import pytest

from dcgcn_pyg.evaluation.wups import wordnet_similarity, wups
from tests.commands import scored, try_scoring
from tests.preprocessing.commands import error_of, question_file

WORDNET = Path("/usr/share/wordnet")
needs_wordnet = pytest.mark.skipif(not WORDNET.is_dir(), reason="needs Debian's wordnet-base")


def near(first, second):
    return {"chair sofa": 0.95, "chair table": 0.8, "sofa table": 0.7}.get(
        " ".join(sorted([first, second])), 0
    )


@pytest.mark.parametrize(
    ("prediction", "truth", "strict", "lenient"),
    [
        ("Table,chair", "chair, table, table", 1, 1),
        ("sofa", "chair", 0.95, 0.95),
        ("table", "chair", 0.08, 0.8),
        ("sofa", "chair, table", 0.95 * 0.07, 0.95 * 0.7),
        ("chair, table", "chair", 0.08, 0.8),
        ("chair, qq", "chair", 0, 0),
    ],
)
def test_sets_worked_by_hand(prediction, truth, strict, lenient):
    assert [wups(prediction, truth, near, level) for level in (0.9, 0)] == pytest.approx([strict, lenient])


@needs_wordnet
def test_real_wordnet():
    similarity = wordnet_similarity(WORDNET)
    assert similarity("dog", "cat") == pytest.approx(0.857, abs=5e-4)
    assert similarity("sofas", "couch") == similarity("ash bin", "trash_can") == 1
    assert similarity("dog", "qqq") == 0


@needs_wordnet
def test_the_command(tmp_path):
    truth = question_file(tmp_path / "q.jsonl", {"answer": "cat"}, {"answer": "book, lamp"})
    results = [{"question_id": 1, "answer": "dog"}, {"question_id": 2, "answer": "lamp, book"}]
    (tmp_path / "r.json").write_text(json.dumps(results))
    arguments = "--results", tmp_path / "r.json", "--annotations", truth, "--wups", WORDNET
    report = scored(*arguments)
    assert [report[key] for key in ("accuracy", "set_accuracy", "wups_0.9", "wups_0.0")] == [
        0,
        50,
        54.29,
        92.86,
    ]
    assert "WUPS 54.29 at 0.9 and 92.86 at 0.0" in try_scoring(*arguments).output


@pytest.mark.parametrize("name", ["", "absent"])
def test_another_folder_is_named(tmp_path, name):
    outcome = try_scoring("--results", "r.json", "--annotations", "a.json", "--wups", tmp_path / name)
    assert "cannot be read as WordNet" in error_of(outcome)
