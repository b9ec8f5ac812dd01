"""A detector's files, uploaded to the page of a run for scenes."""

import json
from pathlib import Path
from tempfile import mkdtemp

import pytest

from dcgcn_pyg import InputError, Predictor
from dcgcn_pyg.cli.serve_host import Host
from tests.builtin_runs import require_its_encoder
from tests.cli.test_serve import photo, serving, shown_after
from tests.commands import trained

CATEGORIES = [{"id": 1, "name": "cup"}, {"id": 2, "name": "plate"}]
IMAGES = [
    {"id": number, "file_name": f"{name}.png", "width": 40, "height": 20} for number, name in enumerate("ab")
]
BOXES = [
    {"image_id": 1, "category_id": 1, "bbox": [4, 5, 8, 10]},
    {"image_id": 1, "category_id": 2, "bbox": [20, 5, 16, 10]},
]
COCO = {"images": IMAGES[1:], "categories": CATEGORIES, "annotations": BOXES}
YOLO = "0 0.2 0.5 0.2 0.5\n1 0.7 0.5 0.4 0.5\n"
VOC_OBJECT = (
    "<object><name>{}</name>"
    "<bndbox><xmin>{}</xmin><ymin>6</ymin><xmax>{}</xmax><ymax>15</ymax></bndbox></object>"
)
VOC = f"<annotation>{VOC_OBJECT.format('cup', 5, 12)}{VOC_OBJECT.format('plate', 21, 36)}</annotation>"
TRIPLE = {
    "predicate": 0,
    "subject": {"category": 0, "bbox": [5, 15, 4, 12]},
    "object": {"category": 1, "bbox": [5, 15, 20, 36]},
}
VRD = {"a.json": {"b.png": [TRIPLE]}, "objects.json": ["cup", "plate"], "predicates.json": ["by"]}


@pytest.fixture(scope="module")
def host(scene_cache, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    trained(scene_cache, run, model="guided", steps=1, epochs=1)
    return Host(Predictor.load(run), tmp_path_factory.mktemp("uploads"))


def uploaded(host, files):
    """Each in a folder of its own, as the server saves them."""
    paths = [Path(mkdtemp(dir=host._folder), name) for name in files]
    for path, content in zip(paths, files.values(), strict=True):
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return paths


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": COCO},
        {"a.json": COCO | {"images": IMAGES}, "b.png": photo("red")},
        {"names.json": COCO | {"annotations": []}, "results.json": BOXES},
        {"mine.yml": "names: [cup, plate]", "a.txt": YOLO, "other.png": photo("red")},
        {"a.txt": YOLO, "classes.txt": "cup\nplate\n", "a.png": photo("red")},
        {"a.xml": VOC},
        VRD | {"b.png": photo("red")},
    ],
    ids=" ".join,
)
def test_each_format_gives_the_same_scene(host, files):
    upload = host.read(uploaded(host, files))
    assert upload.scene.names == ["cup", "plate"]
    assert upload.image.regions.boxes.round().tolist() == [[4, 5, 12, 15], [20, 5, 36, 15]]
    assert not list(host._folder.iterdir())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": YOLO}, "a.txt: gives its classes only as numbers. Upload it together with its data.yaml"),
        ({"a.json": BOXES}, "a.json: gives its classes only as numbers. Upload it together with the COCO"),
        ({"a.json": VRD["a.json"], "objects.json": ["cup"]}, "a.json: gives its classes only as numbers"),
        ({"data.yaml": "names: [cup]\ntrain: images"}, "data.yaml: only names classes"),
        (
            {"a.json": COCO | {"images": IMAGES}},
            "a.json: holds several images. Upload it together with the photo",
        ),
        ({"a.txt": "a shopping list"}, "a.txt: is not a file that this page takes"),
        (
            {"a.png": photo("red")},
            "the upload: has no scene graph. Upload a scene graph (.json, or boxes as COCO",
        ),
    ],
    ids=range(7),
)
def test_what_is_missing_is_named(host, files, message):
    with pytest.raises(InputError) as caught:
        host.read(uploaded(host, files))
    assert host.message_of(caught.value).startswith(message)
    assert not list(host._folder.iterdir())


def test_the_visitor_learns_what_the_reader_had_to_assume(host):
    (caution,) = host.read(uploaded(host, {"a.txt": YOLO, "classes.txt": "cup\nplate\n"})).cautions
    assert caution.endswith("taken to be square")


def test_the_page_opens_with_a_scene_from_the_command_line(host, tmp_path):
    (path := tmp_path / "own.json").write_text(json.dumps(COCO | {"images": IMAGES}))
    with serving(host, host.read_own(path, "b.png")) as site:
        assert 'show("opening")' in site.get("/").text
        view = site.post("/opening").json()
        assert "2 objects and 0 relations" in view["preview"]
        answered = shown_after(site, view["token"], "What is left of the plate?")
        assert "<h2>What is left of the plate?" in answered.text
    assert path.exists()


def test_boxes_in_another_form_get_their_own_remedy(host):
    scene = {"objects": [{"name": "cup", "box": [30, 5, 8, 10]}]}
    with pytest.raises(InputError) as caught:
        host.read(uploaded(host, {"a.json": scene}))
    assert "--boxes xywh" in host.message_of(caught.value)


def test_a_scene_without_a_size_stays_in_place_on_a_photo_that_is_scaled_down(host):
    scene = {"objects": [{"name": "cup", "box": [100, 50, 1000, 500]}]}
    upload = host.read(uploaded(host, {"a.json": scene, "a.png": photo("red", (2000, 1000))}))
    shown = host.answer(upload, "What is on the cup?")
    assert shown.photo.width < 2000
    assert (shown.boxes.tolist(), shown.image_size) == ([[100, 50, 1000, 500]], (2000, 1000))


def test_a_run_of_one_s_own_answers_the_example(host):
    questions = host.questions_for(host.example())
    assert host.answer(host.example(), questions[0]).answers
    assert not list(host._folder.iterdir())


def test_builtin_scenes_answers_the_example_rightly(tmp_path):
    require_its_encoder()
    host = Host(Predictor.load("builtin:scenes"), tmp_path)
    shown = [host.answer(host.example(), question) for question in host.questions_for(host.example())]
    assert [each.answers[0].answer for each in shown] == ["red", "1", "yes"]
    assert not [caution for each in shown for caution in each.cautions + each.remarks]
