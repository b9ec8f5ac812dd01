"""GQA's metrics, against the official script's output and a case worked by hand."""

import json
import re

from tests.commands import scored, try_scoring
from tests.preprocessing.commands import error_of


def test_every_figure_that_the_official_script_printed(real_data):
    folder = real_data / "gqa_sample"
    files = (
        "--results",
        folder / "scoring/testdev_predictions.json",
        "--choices",
        folder / "scoring/testdev_choices.json",
    )
    by = "--by=semantic", "--by=steps", "--by=words"
    report = scored(*files, "--annotations", folder / "testdev_balanced_questions.json", *by)
    totals, *tables = (
        {name.lower(): float(value) for name, value in re.findall(r"(\w+): ([\d.]+)", block)}
        for block in (folder / "scoring/expected.txt").read_text().strip().split("\n\n")
    )
    assert (len(totals), {name: report[name] for name in totals}) == (7, totals)
    assert [report["by_question_type"], *report["by"].values()] == tables


def test_a_case_worked_by_hand(tmp_path):
    def asked(answer, kind, group=None, entailed=(), balanced=True, detailed="attr"):
        types = {"structural": kind, "detailed": detailed}
        fields = {"types": types, "groups": {"global": group}, "entailed": entailed, "isBalanced": balanced}
        return {"imageId": "n1", "question": "What?", "answer": answer, **fields}

    questions = {
        "01": asked("red", "query", "color", ["01", "02", "04", "99"]),
        "02": asked("blue", "query", "color"),
        "03": asked("color", "compare", detailed="twoCommon"),
        "04": asked("yes", "verify", balanced=False),
        "05": asked("no", "verify"),
    }
    predictions = {"01": "red", "02": "red", "03": "shape", "04": "yes", "05": "No", "77": "of another split"}
    files = {
        "annotations": questions,
        "results": [{"questionId": id, "prediction": answer} for id, answer in predictions.items()],
        "choices": {id: {"valid": ["red", "no"], "plausible": ["blue"]} for id in questions},
    }
    for name, document in files.items():
        (tmp_path / name).write_text(json.dumps(document))
    flags = [f"--{name}={tmp_path / name}" for name in files]
    # Red is predicted twice and blue never, for one of each: a chi-square of 2.
    expected = {"accuracy": 25, "open": 50, "binary": 0, "consistency": 50, "distribution": 0.02, "scored": 4}
    assert scored(*flags).items() >= (expected | {"validity": 75, "plausibility": 25}).items()
    (tmp_path / "choices").write_text("{}")
    assert "lacks the choices of 4 questions" in error_of(try_scoring(*flags))


def test_choices_are_only_for_gqa(tiny_run, tiny_cache):
    assert "is for GQA" in error_of(
        try_scoring(tiny_run("dcgcn"), "--cache", tiny_cache, "--split=val", "--choices=c")
    )
