"""Figures are fit to print, whatever the texts and the image's shape."""

import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import fontManager
from PIL import Image

from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.explain import fonts
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.explain.names import shown_names
from dcgcn_pyg.explain.regions import strengths
from dcgcn_pyg.explain.sheet import encoded
from dcgcn_pyg.nn.recorder import Attention

AWKWARD = "$\\nope$ a_b " + "W" * 40


def example(size=(640, 480), regions=5, words=("what", "is", "it"), **changes):
    random, count = np.random.default_rng(0), len(words)
    corners = random.uniform(0, 0.7, (regions, 2))
    arcs = np.array([[0] * (count - 1), range(1, count)])
    edges = random.integers(regions, size=(2, 2 * regions))
    fields = {
        "question": " ".join(words),
        "answers": [Answer("yes", 1.0)],
        "words": list(words),
        "heads": [-1] + [0] * (count - 1),
        "relations": list(words),
        "unknown_words": [],
        "boxes": np.hstack([corners, corners + 0.4]) * np.tile(size, 2),
        "image_size": size,
        "image_name": "",
        "photo": Image.new("RGB", size, "teal"),
        "attention": [
            Attention("graph", "1", "words", "words", random.random((count, count)), arcs),
            Attention("graph", "1", "regions", "regions", random.random((regions, regions)), edges),
            Attention("alignment", "1", "words", "regions", random.random((count, regions))),
            Attention("pooling", "1", None, "regions", random.random(regions) / 100),
            Attention("pooling", "1", None, "words", random.random(count)),
            Attention("grounding", "1", "words", "regions", random.random((count, regions))),
            *(
                Attention(role, "1", None, side, np.eye(length)[at])
                for at, role in enumerate(("subject", "reference"))
                for side, length in (("words", count), ("regions", regions))
            ),
        ],
        "scene": Scene([AWKWARD, *["cup"] * (regions - 1)], (), None, edges, ["on"] * edges.shape[1]),
    }
    return Explanation(**fields | changes)


def extents(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    return [
        [each.get_window_extent(renderer) for axes in figure.axes for each in getattr(axes, kind)]
        for kind in ("texts", "images")
    ]


@pytest.mark.parametrize(
    ("size", "regions", "words"), [((2000, 90), 100, 3), ((90, 2000), 12, 22), ((640, 480), 30, 30)]
)
def test_texts_lie_inside_the_figure_and_off_each_other(size, regions, words):
    answers = [Answer("a long answer " * 20, 1.0), Answer(AWKWARD, 0.0)]
    shown = example(size, regions, [AWKWARD, *["word"] * (words - 1)], answers=answers, question=AWKWARD * 20)
    for name in ("overview", "words-graph-1", "regions-graph-1", "guided-level-1"):
        figure = shown.figure(name)
        assert figure.get_figwidth() <= (7 if name == "overview" else 3.4)
        assert min(text.get_size() for axes in figure.axes for text in axes.texts) >= 7
        texts, _ = extents(figure)
        assert all(figure.bbox.contains(*corner) for text in texts for corner in text.corners())
        assert [text.padded(-1).count_overlaps(texts) for text in texts] == [1] * len(texts)


@pytest.mark.parametrize("size", [(640, 480), (2000, 90)])
@pytest.mark.parametrize("name", ["focus-pooling", "guided-level-1", "regions-graph-1"])
def test_no_scale_or_caption_covers_a_picture(name, size):
    texts, pictures = extents(example(size, scene=None).figure(name))
    assert len(pictures) > 1
    assert [each.count_overlaps(texts + pictures) for each in pictures] == [1] * len(pictures)


def test_attention_is_a_colour_with_a_scale_and_never_brightness():
    """The box of the whole image weighs nearly as much as the left half, and must not tint the right."""
    attention = [Attention("pooling", "1", None, "regions", np.float32([0.6, 0.4]))]
    boxes, scan = np.float32([[0, 0, 320, 480], [0, 0, 640, 480]]), Image.new("RGB", (640, 480), "grey")
    (axes,) = example(boxes=boxes, attention=attention, photo=scan, scene=None).figure("focus-pooling").axes
    left, right = axes.images[0].get_array()[0, [0, -1]].astype(int)
    assert left[0] - left[2] > 100
    assert np.ptp(right) == 0
    assert (left - right) @ [0.299, 0.587, 0.114] == pytest.approx(0, abs=1)
    assert {"0.40", "0.60"} < {text.get_text() for text in axes.texts}


def test_nearly_equal_weights_do_not_fill_the_scale():
    assert strengths(np.array([0.1, 0.11])) == pytest.approx([0, 0.2])


@pytest.mark.parametrize(
    ("scores", "changes", "expected"),
    [
        ([0.45, 0.35, 0.3], {}, ["", "", ""]),
        ([0.7, 0.35, np.nan], {}, ["clock", "", "liver"]),
        ([0.55, 0.5, 0.5], {}, ["clock", "bowl", "liver"]),
        ([0.45, 0.35, 0.3], {"question": "Any Bowls o'clockwise?"}, ["", "bowl", ""]),
        (
            [0.3] * 3,
            {"attention": [Attention("step", "1", None, "regions", np.ones(3))]},
            ["clock", "bowl", "liver"],
        ),
    ],
)
def test_a_detector_s_doubtful_names_are_left_out(scores, changes, expected):
    scene = Scene(["clock", "bowl", "liver"], scores=np.array(scores))
    assert shown_names(example(regions=3, scene=scene, **changes)) == expected


def test_regions_in_one_place_get_names_that_do_not_collide():
    boxes = np.float32([[200, 200, 300, 300]] * 4 + [[0, 0, 640, 480]])
    scene = Scene(
        ["cup", "$\\x$ <b>", "dining table", "", ""], scores=np.array([0.93, 0.5, 0.4, np.nan, np.nan])
    )
    figure = example(boxes=boxes, scene=scene).figure("image-graph-layer-1")
    names = [text.get_text() for text in figure.axes[0].texts][1:6]
    assert names == ["cup 0.93", "$\\x$ <b> 0.50", "dining table 0.40", "3", "whole image"]
    texts, _ = extents(figure)
    assert [text.count_overlaps(texts) for text in texts] == [1] * len(texts)


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(
    "text", ["⌓⌔", "肝脏"]
)  # The first two are in another font that comes with matplotlib.
def test_a_character_is_drawn_with_a_font_that_has_it(text):
    if text == "肝脏" and not any("CJK" in font.name for font in fontManager.ttflist):
        pytest.skip("needs a Chinese font")
    pictures = {
        encoded(example(answers=[Answer(each, 1)]).figure("answers"), "png", 72) for each in text + "□"
    }
    assert len(pictures) == 3


@pytest.mark.filterwarnings("error:Glyph")
def test_without_a_font_there_is_one_warning_with_a_remedy(monkeypatch, caplog):
    monkeypatch.setattr(fonts, "_family_with", lambda character: fonts.USUAL if character < "☃" else None)
    fonts._warn_of_script.cache_clear()
    assert fonts.fitted("a 肝脏", 100, 8) + fonts.fitted("肺", 100, 8) == "a □□□"
    (message,) = caplog.messages
    assert "CJK" in message
    assert "apt install" in message


def test_threads_get_the_same_files_with_truetype_fonts_and_leave_no_settings():
    shown, settings = example(answers=[Answer("$\\nope$ ⌓", 1), Answer("no", 0)]), matplotlib.rcParams.copy()

    def drawn(kind):
        return re.sub(rb"/CreationDate \(.*?\)", b"", encoded(shown.figure("answers"), kind, 72))

    with ThreadPoolExecutor(4) as threads:
        files = list(threads.map(drawn, ["pdf", "png"] * 2))
    assert files == [drawn("pdf"), drawn("png")] * 2
    assert b"/FontFile2" in files[0]
    assert b"/Type3" not in files[0]
    assert matplotlib.rcParams["pdf.fonttype"] == settings["pdf.fonttype"]
