"""Runs that come with the package. Most tests use tiny stand-ins, which need no model hub."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from dcgcn_pyg import InputError, Predictor, evaluate, predict, train
from dcgcn_pyg.cli import ask
from dcgcn_pyg.runs import builtin
from tests.builtin_runs import require_downloaded, require_its_encoder
from tests.commands import call, trained, try_scoring

DETECTIONS = Path(__file__).parents[2] / "examples" / "detections.json"


@pytest.fixture(scope="module")
def own_run(scene_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    trained(scene_cache, folder, model="guided", steps=1, epochs=1)
    return folder


@pytest.fixture
def package(own_run, tmp_path, monkeypatch):
    """`builtin:tiny` differs from `own_run` only in its seed and in the files that it leaves out."""
    left_out = shutil.ignore_patterns("inputs.*", "metrics.*", "state.*", ".lock")
    folder = shutil.copytree(own_run, tmp_path / "package" / "tiny", ignore=left_out)
    config, record = (json.loads((folder / name).read_text()) for name in ("config.json", "run.json"))
    config["seed"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(builtin, "FOLDER", folder.parent.resolve())
    return folder, record


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_is_a_system_of_its_own_and_goes_by_its_name(package, own_run, scene_cache, tmp_path):
    folder, _ = package
    flags = "--cache", scene_cache, "--split", "val", "--table", tmp_path / "t.md", "--json"
    outcome = try_scoring("builtin:tiny", own_run, *flags)
    assert [each["name"] for each in json.loads(outcome.output)["systems"]] == ["builtin:tiny", str(own_run)]
    assert "builtin:tiny" in (tmp_path / "t.md").read_text()
    assert str(folder) not in outcome.messages
    assert "has finished only" not in outcome.messages
    assert evaluate(own_run, scene_cache, against="builtin:tiny")["against"]["difference"] == 0
    assert predict("builtin:tiny", scene_cache) == predict(own_run, scene_cache)


def test_another_version_of_its_parser_is_no_cause_for_a_warning(package, scene_cache, tmp_path):
    folder, record = package
    record["splits"]["train"]["parser"]["version"] = "0.1"
    (folder / "run.json").write_text(json.dumps(record))
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert "one parser" in str(evaluate(copy, scene_cache)["cautions"])
    assert "one parser" not in str(evaluate("builtin:tiny", scene_cache).get("cautions"))


def test_it_starts_a_run_and_is_never_written_to(package, scene_cache, tmp_path):
    folder, _ = package
    before = contents(folder.parent)
    tuned = train(scene_cache, tmp_path / "tuned", init="builtin:tiny", epochs=1, preset="small")
    assert json.loads((tuned / "config.json").read_text())["init"] == "builtin:tiny"
    for out in ("builtin:tiny", "builtin:new", folder, folder.parent / "new"):
        with pytest.raises(InputError, match="is kept for the runs that come with"):
            train(scene_cache, out, resume=True)
        with pytest.raises(InputError, match="is kept for the runs that come with"):
            evaluate("builtin:tiny", scene_cache, out=out)
    assert contents(folder.parent) == before


@pytest.mark.parametrize("name", ["builtin:huge", "builtin:", "builtin:../package/tiny"])
def test_an_unknown_name_gets_the_known_ones(package, name):
    with pytest.raises(InputError, match=r"Choose from builtin:tiny\."):
        Predictor.load(name)


def test_scores_on_relations_are_passed_over_with_a_warning(package, own_run, caplog):
    scene = {"objects": [{"name": "cup"}, {"name": "desk"}], "relations": [[0, "on", 1]]}
    scored = scene | {"relations": [[0, "on", 1, 0.9]]}
    predictor = Predictor.load("builtin:tiny")
    assert predictor.ask(scored, "What is the cup on?") == predictor.ask(scene, "What is the cup on?")
    assert "does not read the numbers" in caplog.text
    with pytest.raises(InputError, match="values on an edge"):
        Predictor.load(own_run).ask(scored, "What is the cup on?")


def test_a_report_draws_every_card(package, scene_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("dcgcn_pyg.explain.report.EXAMPLES", 1)
    evaluate("builtin:tiny", scene_cache, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<h1>builtin:tiny on val</h1>" in page
    assert page.count('alt="Attention on image') == page.count("<figure>") > 0


def test_builtin_scenes_answers_about_a_detector_s_file(caplog):
    require_its_encoder()
    outcome = call(ask.main, ["builtin:scenes", DETECTIONS, "How many cups are left of the plate?", "--json"])
    assert json.loads(outcome.output)["answers"][0]["answer"] == "2"
    assert not outcome.messages + caplog.text

    predictor = Predictor.load("builtin:scenes")
    assert predictor.ask(DETECTIONS, "How many zebras are there?")[0].answer == "0"
    assert "matches no object" in caplog.text
    with pytest.raises(InputError, match="is not in English, which builtin:scenes was"):
        predictor.ask(DETECTIONS, "Wie viele Tassen gibt es?")


def test_builtin_photos_answers_about_the_example():
    require_downloaded("builtin:photos")
    asked = [
        "What is to the right of the cup?",
        "Is the spoon left of the cup?",
        "Is the spoon right of the cup?",
    ]
    predictor = Predictor.load("builtin:photos")
    rankings = predictor.ask(DETECTIONS.with_name("coffee.jpg"), asked)
    assert [ranking[0].answer for ranking in rankings] == ["spoon", "no", "yes"]
    assert predictor.is_unfamiliar(DETECTIONS.with_name("coffee.jpg")) is False
    assert predictor.is_unfamiliar(Image.effect_noise((64, 64), 50))


def test_one_row_s_choices_leave_the_other_rows_their_whole_scene(tmp_path):
    require_its_encoder()
    scene = {"objects": [{"name": "kazoo"}, {"name": "bench"}], "relations": [[0, "on", 1]]}
    (tmp_path / "scenes.jsonl").write_text(json.dumps(scene | {"image_id": "park"}))
    rows = [
        {"image_id": "park", "question": "What is on the bench?"},
        {"image_id": "park", "question": "Is there a bench?", "choices": ["yes", "no"]},
    ]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    answered = Predictor.load("builtin:scenes").ask_file(tmp_path / "q.jsonl", tmp_path / "scenes.jsonl")
    assert [row["prediction"] for row in answered] == ["kazoo", "yes"]
