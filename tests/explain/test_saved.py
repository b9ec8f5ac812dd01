"""A saved explanation says all that the terminal did, and draws boxes where they are."""

import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from PIL import Image

from dcgcn_pyg import Drawing, InputError, Outline, Predictor, add_images, add_questions
from dcgcn_pyg.explain import report
from tests.commands import trained, try_scoring
from tests.explain.test_figures import example, extents
from tests.preprocessing.commands import photo_folder, question_file
from tests.tiny_corpus import WIDTH

PHOTO = Image.new("RGB", (640, 480))
LINES = [
    "The first adviser said <lamp>, with 0.62.",
    "The second said " + "a very long answer, " * 12 + "and stopped.",
    "The first decided.",
]


def words_of_figure(figure):
    return " ".join(text.get_text() for axes in figure.axes for text in axes.texts)


def page_of(shown, folder):
    shown.save(folder / "page.html")
    return (folder / "page.html").read_text(encoding="utf-8")


def test_every_saved_form_has_the_cautions_each_time(tiny_run, tmp_path, caplog):
    predictor = Predictor.load(tiny_run("butd"))
    predictor._run.config.data.max_words = 4
    unfamiliar = np.full((1, WIDTH), 50.0), [[0, 0, 9, 9]], (40, 20)
    for _ in range(2):  # The terminal warns only once.
        shown = predictor.explain(unfamiliar, "What fez is the red shirt?", photo=PHOTO)
    warnings = [message.removeprefix("warning: ") for message in caplog.messages]
    assert len(warnings) == 3  # unfamiliar, cut short, and another shape
    figures = (words_of_figure(shown.figure(name)) for name in ("overview", "answers"))
    for text in (unescape(page_of(shown, tmp_path)), *figures):
        assert re.search("never had these words: fez", text)
        for warning in warnings:
            assert warning.replace(str(tiny_run("butd")), "this run") in text


@pytest.mark.parametrize("outlines", [[], [Outline(0, "lamp")]], ids=["alone", "under an image"])
def test_a_drawing_s_lines_are_shown_whole(outlines, tmp_path):
    shown = example(drawings=[Drawing("advice", "Advice", outlines=outlines, text="\n".join(LINES))])
    shown = replace(shown, attention=shown.attention[3:4], scene=None)
    for name in ("advice", "overview"):
        figure = shown.figure(name)
        assert " ".join(LINES) in words_of_figure(figure)
        assert {LINES[0], LINES[2]} < {text.get_text() for axes in figure.axes for text in axes.texts}
        assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 and box.y0 >= 0 for box in extents(figure)[0])
    section = re.search(r'<section class="advice">.*?</section>', page_of(shown, tmp_path), re.DOTALL)[0]
    assert list(map(unescape, re.findall("<p>(.*?)</p>", section))) == LINES
    assert ("<img" in section) == bool(outlines)


def scene_with(box):
    return {"image_id": "a", "objects": [{"name": "cup", "box": box}]}


@pytest.fixture(scope="module")
def sizeless(tmp_path_factory):
    """A folder with a cache and a run, of a scene whose box ends in the middle of its photo."""
    folder = tmp_path_factory.mktemp("sizeless")
    (folder / "scenes.jsonl").write_text(json.dumps(scene_with([100, 60, 320, 240])))
    add_images(folder / "cache", folder / "scenes.jsonl")
    add_questions(
        folder / "cache", question_file(folder / "q.jsonl", {"image_id": "a", "answer": "cup"}), "train"
    )
    trained(folder / "cache", folder / "run", model="guided", steps=1, epochs=1, val="none")
    return folder


@pytest.mark.parametrize(
    ("given", "drawn"),
    [
        ([100, 60, 320, 240], [100, 60, 320, 240]),  # Its extent has the photo's shape.
        ([100, 60, 320, 100], [100, 60, 320, 100]),
        ([100, 60, 650, 100], [100, 60, 650, 100]),
        ([0.25, 0.5, 0.5, 1], [160, 240, 320, 480]),
    ],
)
def test_a_scene_without_a_size_is_drawn_in_its_photo_s_pixels(sizeless, given, drawn, caplog):
    shown = Predictor.load(sizeless / "run").explain(scene_with(given), "What is it?", photo=PHOTO)
    assert (shown.boxes.tolist(), shown.image_size) == ([drawn], PHOTO.size)
    assert "shape" not in caplog.text


def test_boxes_without_a_size_that_lie_beyond_the_photo_are_refused(sizeless):
    with pytest.raises(InputError, match="reach to 1280 x 960, beyond the photo's 640 x 480"):
        Predictor.load(sizeless / "run").explain(scene_with([0, 0, 1280, 960]), "What is it?", photo=PHOTO)


def reported(folder, photos):
    flags = "--split", "train", "--report", photos / "report.html", "--photos", photos
    return try_scoring(folder / "run", "--cache", folder / "cache", *flags)


def test_the_report_draws_such_a_scene_in_its_photo_s_pixels_too(sizeless, tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(report, "_card_panel", lambda shown: sizes.append(shown.image_size))
    PHOTO.save(tmp_path / "a.png")
    assert reported(sizeless, tmp_path).status == 0
    assert sizes == [PHOTO.size]


def test_a_report_refuses_a_folder_of_other_photos(sizeless, tmp_path):
    outcome = reported(sizeless, photo_folder(tmp_path / "other", 2))
    assert outcome.status == 1
    assert "--photos: has no photo of an image of split 'train': it holds 1.png" in outcome.messages
    assert not (tmp_path / "other" / "report.html").exists()


def test_a_report_names_the_photos_that_it_lacks(tiny_run, tiny_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_card_panel", lambda shown: None)  # Drawing takes long.
    flags = "--split", "val", "--report", tmp_path / "r.html", "--photos", photo_folder(tmp_path / "some", 13)
    outcome = try_scoring(tiny_run("butd"), "--cache", tiny_cache, *flags)
    assert re.search(r"--photos lacks \d of the report's \d images", outcome.messages)
    assert "no photo of this image was found" in (tmp_path / "r.html").read_text(encoding="utf-8")
