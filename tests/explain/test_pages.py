import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from dcgcn_pyg import Predictor
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.explain.page import rendered
from dcgcn_pyg.nn.recorder import Attention
from tests.commands import scored, trained
from tests.preprocessing.commands import photo_folder
from tests.tiny_corpus import LONG, WIDTH

HOSTILE = "</script><img src=x onerror=document.title=1>{{7*7}} $\\nope$ \x1b[2J"


def regions(count):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 300, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 180, corners.shape)])
    return random.normal(size=(count, WIDTH)), boxes, (640, 480)


@pytest.fixture(scope="module")
def shown(tiny_run):
    return Predictor.load(tiny_run("dcgcn")).explain(regions(5), "What color is the shirt?")


def visit(browser, path):
    browser.get(path.as_uri())
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert browser.get_log("browser") == []


def find(browser, selector):
    return browser.find_elements("css selector", selector)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("dcgcn", "words-graph-1 tree-layer-1 regions-graph-1 image-graph-layer-1 words-alignment-1 "
                  "regions-alignment-1 guided-level-1 focus-pooling"),
        ("hiecoatt", "focus-word-level focus-phrase-level focus-question-level"),
        ("butd", "focus-pooling"),
        ("mcan", "words-alignment-1 regions-alignment-1 guided-level-1 focus-pooling"),
        ("regat", "regions-relations-1 focus-pooling"),
        ("ban", "guided-bilinear-1 guided-bilinear-2 focus-glimpses"),
    ],
)  # fmt: skip
def test_every_figure_draws_even_for_one_word_and_one_region(tiny_run, model, names):
    explanation = Predictor.load(tiny_run(model)).explain(regions(1), "What")
    assert explanation.figure_names == ["overview", "answers", *names.split()]
    for name in explanation.figure_names:
        picture = Image.open(io.BytesIO(explanation.figure(name)._repr_png_()))
        assert np.asarray(picture.convert("L")).std() > 1


def test_the_paper_s_depth_with_100_regions_on_a_noisy_photo_stays_under_2_mb(tiny_cache, tmp_path):
    trained(tiny_cache, tmp_path / "run", epochs=1, image_layers=4, question_layers=4, alignment_levels=4)
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))
    Predictor.load(tmp_path / "run").explain(regions(100), LONG, photo=photo).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert len(page.encode()) < 2_000_000
    assert page.count("<img") == 25
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_pointing_at_a_word_lights_up_its_regions(browser, shown, tmp_path):
    halves, leaning = np.float32([[0, 0, 320, 480], [320, 0, 640, 480]]), np.array([[0.6, 0.4], [0.4, 0.6]])
    attention = [
        Attention("alignment", str(level), "regions", "words", weights)
        for level, weights in enumerate((leaning[::-1], leaning))
    ]
    replace(shown, words=["left", "right"], boxes=halves, attention=attention).save(tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")

    def lit_half():
        picture = Image.open(io.BytesIO(find(browser, "#guided svg")[0].screenshot_as_png))
        red, _, blue = np.moveaxis(np.asarray(picture.convert("RGB"), int), 2, 0)
        left, right = (half.mean() for half in np.array_split(red - blue, 2, axis=1))
        assert abs(left - right) > 100
        return "left" if left > right else "right"

    for button in find(browser, "#guided button"):
        ActionChains(browser).move_to_element(button).perform()
        assert lit_half() == button.text
    assert [end.text for end in find(browser, ".scale span")] == ["0.40", "0.60"]
    browser.execute_script("level.selectedIndex = 0; level.onchange()")
    assert lit_half() == "left"


def test_choosing_a_layer_shows_its_map(browser, shown, tmp_path):
    shown.save(tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")
    for choice in ("graph 1", "alignment 1"):
        Select(find(browser, "#words select")[0]).select_by_visible_text(choice)
        (visible,) = (image for image in find(browser, "#words img") if image.is_displayed())
        assert visible.get_attribute("alt").endswith(choice)


def test_text_stays_text(browser, shown, tmp_path):
    texts = {"question": HOSTILE, "image_name": HOSTILE + "\udcff", "unknown_words": [HOSTILE]}
    hostile = replace(
        shown, words=["$\\x$", HOSTILE, *shown.words[2:]], answers=[Answer("$\\x$<b>", 1)], **texts
    )
    for name in ("page.html", "figure.svg"):
        hostile.save(tmp_path / name)
    assert "<img" not in (tmp_path / "figure.svg").read_text(encoding="utf-8").replace("&lt;img", "")
    visit(browser, tmp_path / "page.html")
    assert find(browser, "h1")[0].get_attribute("textContent") == HOSTILE
    assert find(browser, "#answers td")[0].text == "$\\x$<b>"
    assert not find(browser, "img[onerror]")
    assert "<script" not in hostile._repr_html_()


@pytest.mark.parametrize("model", ["dcgcn", "hiecoatt", "butd"])
def test_the_report(browser, tiny_cache, tmp_path, model):
    """A run that knows only `two` is right about the five questions of number, and about nothing else."""
    (tmp_path / "answers.json").write_text(json.dumps(["two"]))
    trained(
        tiny_cache,
        tmp_path / "run",
        "--answers",
        tmp_path / "answers.json",
        model=model,
        **({"heads": 2} if model == "dcgcn" else {}),
    )
    flags = "--report", tmp_path / "report.html", "--photos", photo_folder(tmp_path / "photos", 13)
    scored(tmp_path / "run", "--cache", tiny_cache, "--split", "val", *flags)
    visit(browser, tmp_path / "report.html")
    assert [row.text for row in find(browser, "#answer-types tr")[1:]] == [
        "other 5 0.0",
        "yes/no 5 0.0",
        "number 5 100.0",
    ]
    confusions = {row.text for row in find(browser, "#confusions tr")[1:]}
    assert confusions == {"no two 3", "yes two 2", "red two 2", "green two 2", "blue two 1"}
    assert [len(gallery.find_elements("css selector", "img")) for gallery in find(browser, ".gallery")] == [
        5,
        6,
    ]
    assert find(browser, "#curves img")


def test_a_scene_s_labels_stay_text(browser, scene_cache, tmp_path):
    trained(scene_cache, tmp_path / "run", model="guided", steps=2, epochs=1)
    scene = {
        "objects": [{"name": HOSTILE, "attributes": [HOSTILE]}, {"name": "cup"}],
        "relations": [[0, HOSTILE, 1]],
    }
    shown = Predictor.load(tmp_path / "run").explain(scene, "What is on the cup?")
    assert {"scene", "step-1", "step-2", "step-3"} < set(shown.figure_names)
    shown.save(tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")
    assert "{{7*7}}" in find(browser, "body")[0].get_attribute("textContent")
    assert not find(browser, "img[onerror]")


def test_the_page_fits_a_phone(browser, shown, tmp_path):
    long = replace(
        shown, question="x" * 200, words=["y" * 80, *shown.words[1:]], answers=[Answer("z" * 200, 1)]
    )
    (tmp_path / "page.html").write_text(long._repr_html_().replace('width="100%"', 'width="320"'), "utf-8")
    browser.get((tmp_path / "page.html").as_uri())
    browser.switch_to.frame(0)
    assert find(browser, "#guided button")
    widths = "const page = document.documentElement; return [page.scrollWidth, page.clientWidth]"
    content, window = browser.execute_script(widths)
    assert content <= window <= 320


def test_the_report_gives_intervals_and_the_blind_baseline():
    scores = {"accuracy": 50, "interval": [41.2, 58.9], "clusters": 1200, "group": "<patient>", "blind": 0.0}
    scores |= {
        "by": {"organ": {"lung": 75}},
        "by_intervals": {"organ": {"lung": {"count": 8, "interval": [40, 95]}}},
    }
    others = {key: {} for key in ("run", "split", "description", "curves", "confusions", "types", "gallery")}
    page = rendered("report.html", scores=scores, headline=lambda _: "50", most_groups=9, **others)
    text = " ".join(re.sub("<.*?>", " ", page).split())
    assert "41.2 to 58.9 , over 1,200 values of &lt;patient&gt;" in text
    assert "without images, score 0.00" in text
    assert "lung 8 75.0 40.0 to 95.0" in text
