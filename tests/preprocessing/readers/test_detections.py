"""COCO, YOLO, Pascal VOC and VRD. Every expected box is worked out by hand."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.images import image_record, label_sources, labelled_scenes
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.readers.regions.coco import HAS_CROWD
from dcgcn_preprocess.readers.regions.detections import NOT_LISTED
from dcgcn_preprocess.readers.regions.yolo import NO_PHOTO
from dcgcn_preprocess.readers.sources import find_sources
from tests.preprocessing.commands import image_ids, question_file, refused, run
from tests.preprocessing.readers.scratch import good_and_bad, write, zipped

JAR = {"image_id": 0, "category_id": 3, "bbox": [10, 20, 40, 60]}
TIN = {"image_id": 0, "category_id": 90, "bbox": [100, 30, 35, 45]}
ROW = "0 0.5 0.25 0.2 0.1"  # in a photo of 200 x 100: (80, 20) to (120, 30)


def coco(path, annotations=(JAR, TIN), files=("a.jpg", "b.jpg")):
    images = [{"id": id, "file_name": file, "width": 300, "height": 200} for id, file in enumerate(files)]
    # Roboflow's first class stands for the project, which is often called "objects".
    classes = [{"id": 0, "name": "objects"}, {"id": 3, "name": "jar"}, {"id": 90, "name": "tin"}]
    return write(
        path, json.dumps({"annotations": list(annotations), "images": images, "categories": classes})
    )


def photo(path, size=(200, 100), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)


def yolo(folder, rows=ROW, classes="names: [jar, tin]"):
    write(folder / "data.yaml", classes)
    photo(folder / "images/a.png")
    return write(folder / "labels/a.txt", rows)


def voc_object(name, box, more="", tag="object"):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    inner = "".join(f"<{corner}>{value}</{corner}>" for corner, value in corners)
    return f"<{tag}><name>{name}</name>{more}<bndbox>{inner}</bndbox></{tag}>"


def voc(path, objects, width=200, start='<?xml version="1.0"?>\n'):
    size = f"<size><width>{width}</width><height>100</height></size>"
    return write(path, f"{start}<annotation><filename>old.jpg</filename>{size}{objects}</annotation>")


def scenes(path, **options):
    good, bad = good_and_bad(read_regions(path, **options))
    assert not bad
    return good


def objects(regions):
    return list(zip(regions.scene.names, regions.boxes.round(3).tolist(), strict=True))


def fault(path):
    try:
        return good_and_bad(read_regions(path))[1][0]
    except InputError as error:
        return str(error)


def test_coco_gives_corners_and_an_empty_scene(tmp_path):
    marked = {
        "iscrowd": 1.0,
        "attributes": {"colour": "red", "occluded": False, "open": True, "rotation": 0.0},
    }
    first, second = scenes(coco(tmp_path / "boxes.json", [JAR, TIN | marked]))
    assert objects(first) == [("jar", [10, 20, 50, 80]), ("tin", [100, 30, 135, 75])]
    assert first.scene.attributes == [[], ["red", "open", "crowd"]]
    assert (first.image_id, first.size, first.cautions) == ("a", (300, 200), (HAS_CROWD,))
    assert (second.image_id, objects(second), second.cautions) == ("b", [], ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 4}, "annotation 2: class 4 is not among the 3"),
        ({"image_id": 9}, "annotation 2: image 9 is not among"),
        ({"bbox": []}, "annotation 2: is not laid out as expected"),
        ({"bbox": [9, 9, -2, 5]}, "annotation 2: the box has a negative width"),
        ({"bbox": [250, 150, 290, 190]}, "id 0: as x, y, width and height in pixels, the boxes do not suit"),
    ],
)
def test_a_bad_coco_box_is_named(tmp_path, change, message):
    assert f"boxes.json, {message}" in fault(coco(tmp_path / "boxes.json", [JAR, TIN | change]))


def test_coco_in_fractions_must_be_declared(tmp_path):
    path = coco(tmp_path / "boxes.json", [JAR | {"bbox": [0.1, 0.1, 0.5, 0.25]}])
    assert "xywh-fractions" in fault(path)
    assert objects(scenes(path, boxes="xywh-fractions")[0]) == [("jar", [30, 20, 180, 70])]


@pytest.mark.parametrize("owner", [{"image_id": 1}, {"image_id": "b"}, {"image_id": 0, "file_name": "b.jpg"}])
def test_results_take_names_from_the_file_beside_them_and_keep_every_score(tmp_path, owner):
    found = [TIN | owner | {"score": 0.75}, JAR | owner | {"score": 0.001}]
    results = write(tmp_path / "results.json", json.dumps(found))
    assert "no file of annotations is beside it" in fault(results)
    coco(tmp_path / "truth.json")
    regions = image_record(results)
    assert (regions.image_id, regions.scene.names) == ("b", ["tin", "jar"])
    np.testing.assert_allclose(regions.scene.scores, [0.75, 0.001])
    assert image_record(results, image_id="a.jpg").cautions == (NOT_LISTED,)
    coco(tmp_path / "val.json")
    assert "both truth.json and val.json" in fault(results)


def test_results_take_names_from_a_second_path(tmp_path):
    results = write(tmp_path / "out/results.json", json.dumps([TIN | {"image_id": 1, "score": 0.5}]))
    messages = run(tmp_path / "cache", "images", results, coco(tmp_path / "truth.json"))
    assert f"warning: image a: {NOT_LISTED}" in messages
    assert Cache(tmp_path / "cache").features("default").read(["a", "b"]).boxes.tolist() == [
        [100, 30, 135, 75]
    ]


def test_an_image_is_chosen_by_its_id_or_its_file_but_not_by_a_guess(tmp_path):
    path = coco(tmp_path / "boxes.json", files=["1.jpg", "b.jpg", "c.jpg"])
    chosen = [image_record(path, image_id=name).image_id for name in (0, "1.jpg", "b", "2")]
    assert chosen == ["1", "1", "b", "c"]
    for name, message in ((None, "several images"), (1, "several images"), ("2.jpg", "holds no image 2.jpg")):
        with pytest.raises(InputError, match=message):
            image_record(path, image_id=name)
    found = labelled_scenes(label_sources(tmp_path), ["0", "b.jpg"], tmp_path / "q.csv", False, None)
    assert {name: regions.image_id for name, regions in found} == {"0": "1", "b.jpg": "b"}


def test_questions_name_an_image_by_its_id_or_its_file(tmp_path, one_spacy):
    cache, path = tmp_path / "cache", coco(tmp_path / "boxes.json", files=["1.jpg", "b.jpg", "c.jpg"])
    run(cache, "images", path)

    def asking(split, *names):
        questions = question_file(tmp_path / "q.jsonl", *({"image_id": name} for name in names))
        return "questions", questions, "--split", split

    run(cache, *asking("clear", 0, "1.jpg", 2, "b.jpg"))
    assert [question.image_id for question in Cache(cache).split("clear")] == ["1", "1", "c", "b"]
    assert f"--images-in '{path}#id'" in refused(cache, *asking("ids", 1))
    run(cache, *asking("ids", 1), "--images-in", f"{path}#id")
    assert [question.image_id for question in Cache(cache).split("ids")] == ["b"]


@pytest.mark.parametrize(
    ("row", "score"),
    [
        (ROW, np.nan),
        (f"{ROW} 0.75", 0.75),
        (f"{ROW} 0.75 12", 0.75),  # with a track
        ("0 0.4 0.2 0.6 0.25 0.5 0.3", np.nan),  # a triangle
        ("0 0.5 0.2 0.6 0.25 0.5 0.3 0.4 0.25 0.75", 0.75),  # a rotated box
    ],
)
def test_a_yolo_row_gives_its_box_in_the_photo_s_pixels(tmp_path, row, score):
    regions = image_record(yolo(tmp_path, row))
    assert (objects(regions), regions.size) == ([("jar", [80, 20, 120, 30])], (200, 100))
    np.testing.assert_equal(regions.scene.scores, [score])


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    row = ROW + " 0.45 0.22 0.9 0.55 0.28 0.95" * 3
    assert "kpt_shape" in fault(yolo(tmp_path / "unknown", row))
    path = yolo(tmp_path / "known", row, "names: [jar]\nkpt_shape: [6, 3]")
    assert objects(image_record(path)) == [("jar", [80, 20, 120, 30])]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not among the 2"),
        ("0 100 25 40 10", "100 is not a fraction"),
        ("0 0,5 0,5 0,1 0,1", "is not five or more numbers"),
        ("0 0.5 0.5 -0.1 0.1", "negative width"),
        (f"{ROW} 87.5", "the score 87.5"),
    ],
)
def test_a_bad_yolo_row_is_named(tmp_path, row, message):
    error = fault(yolo(tmp_path, f"{ROW}\n\n{row}"))
    assert "a.txt, line 3: " in error
    assert message in error


@pytest.mark.parametrize(
    ("file", "content"),
    [("data.yaml", "names:\n  1: tin\n  0: no"), ("classes.txt", "no\r\ntin\r\n\r\n"), ("obj.names", "no")],
)
def test_yolo_without_a_photo_is_square_and_finds_its_classes(tmp_path, file, content):
    path = write(tmp_path / "set/labels/train/a.txt", ROW)
    assert "no file there or just above names them" in fault(path)
    write(tmp_path / "set" / file, content)
    (regions,) = scenes(path)
    assert (regions.scene.names, regions.size, regions.cautions) == (["no"], (1, 1), (NO_PHOTO,))
    np.testing.assert_allclose(regions.boxes, [[0.4, 0.2, 0.6, 0.3]])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_yolo_measures_a_photo_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo(tmp_path / f"a.{suffix}", (100, 200), exif=exif)
    write(tmp_path / "classes.txt", "jar")
    assert image_record(write(tmp_path / "a.txt", ROW)).size == (200, 100)


def test_doubtful_classes_are_refused_and_yaml_runs_nothing(tmp_path):
    path = yolo(tmp_path, classes=f"names: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    list(read_regions(path))
    assert not (tmp_path / "made").exists()
    write(tmp_path / "classes.txt", "jar\n\ntin")
    assert "classes.txt, line 2: is blank" in fault(path)
    write(tmp_path / "classes.txt", "jar\ntin")
    assert "lists other classes than classes.txt" in fault(path)
    assert "class 0 has an empty name" in fault(yolo(tmp_path / "unnamed", classes="names:\n  0:"))


@pytest.mark.parametrize(
    ("layout", "splits"),
    [
        ("{kind}/{split}", "path: /elsewhere\ntrain: images/train\nval: [images/val]\ntest:"),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\ntest: ../test/images"),
    ],
)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_yolo_data_set_keeps_namesakes_apart_and_backgrounds_empty(tmp_path, layout, splits, is_zipped):
    root = tmp_path / "set"
    write(root / "data.yaml", f"{splits}\nnames: [jar, tin]")
    for split, name, rows in (("train", "a", ROW), ("val", "a", ""), ("val", "b", None)):
        photo(root / layout.format(kind="images", split=split) / f"{name}.png")
        if rows is not None:
            write(root / layout.format(kind="labels", split=split) / f"{name}.txt", rows)
    assert len(find_sources([root]).photos) == 3
    if is_zipped:
        files = {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.*")}
        root = zipped(tmp_path / "set.zip", files)
    assert f"warning: image b: {NOT_LISTED}" in run(tmp_path / "cache", "images", root / "data.yaml")
    assert len(image_ids(tmp_path / "cache")) == 3
    for split, names in (("train", ["jar"]), ("val", [])):
        name = layout.format(kind="images", split=split) + "/a.png"
        assert image_record(root / "data.yaml", image_id=name).scene.names == names


def test_cvat_s_yolo_exports_without_photos(tmp_path):
    old = {"obj.names": "jar", "train.txt": "data/obj_train_data/a.jpg", "obj_train_data/a.txt": ROW}
    run(tmp_path / "cache", "images", zipped(tmp_path / "old.zip", old))
    new = {"data.yaml": "train: train.txt\nnames: [jar]", "train.txt": "data/images/train/b.jpg"}
    archive = zipped(tmp_path / "new.zip", new | {"labels/train/b.txt": ROW})
    run(tmp_path / "cache", "images", archive / "data.yaml")
    assert image_ids(tmp_path / "cache") == ["a", "b"]


def test_a_damaged_file_among_labels_is_not_passed_over(tmp_path):
    yolo(tmp_path)
    write(tmp_path / "labels/b.txt", "jar 0.5 0.5 0.1 0.1")
    assert "b.txt, line 1" in fault(tmp_path / "labels")


def test_a_folder_of_two_formats_is_refused(tmp_path):
    coco(tmp_path / "boxes.json")
    voc(tmp_path / "a.xml", "")
    with pytest.raises(InputError, match="holds COCO annotations and Pascal VOC"):
        find_sources([tmp_path])


def test_voc_counts_from_one_and_keeps_parts_and_difficult_objects(tmp_path):
    hand = voc_object("hand", (21, 31, 30, 40), tag="part")
    jar = voc_object("jar", (0, 1, 9.5, 8), "<difficult>1</difficult><score>0.5</score>")
    voc(tmp_path / "Annotations/a.xml", voc_object("person", (11, 21, 50, 80), hand) + jar)
    (regions,) = scenes(*find_sources([tmp_path]).feature_files)
    assert objects(regions) == [
        ("person", [10, 20, 50, 80]),
        ("hand", [20, 30, 30, 40]),
        ("jar", [0, 0, 9.5, 8]),
    ]
    assert (regions.image_id, regions.size) == ("a", (200, 100))
    assert (regions.scene.edge_index.tolist(), regions.scene.relations) == ([[1], [0]], ["part of"])
    np.testing.assert_equal(regions.scene.scores, [np.nan, np.nan, 0.5])


def test_voc_without_a_size_takes_the_photo_s_or_else_the_extent(tmp_path):
    path = voc(tmp_path / "Annotations/a.xml", voc_object("jar", (11, 21, 50, 80)), width=0)
    assert (image_record(path).size, image_record(path).is_sized) == ((50, 80), False)
    photo(tmp_path / "JPEGImages/a.jpg", (64, 96))
    assert image_record(path).size == (64, 96)


def test_bad_xml_is_named_and_entities_are_not_expanded(tmp_path):
    path = tmp_path / "a.xml"
    assert "a.xml, object 1: its bndbox/ymin is '2,5'" in fault(
        voc(path, voc_object("jar", (1, "2,5", 3, 4)))
    )
    assert "mismatched tag: line 2" in fault(voc(path, "<object>"))
    entity = '<!DOCTYPE annotation [<!ENTITY name "jar">]>'
    assert "declares XML entities" in fault(voc(path, voc_object("&name;", (1, 2, 3, 4)), start=entity))


def test_vrd_has_each_object_once(tmp_path):
    mug = {"category": 0, "bbox": [40, 100, 120, 160]}
    desk = {"category": 1, "bbox": [100, 190, 10, 290]}
    on = {"predicate": 0, "object": desk, "subject": mug}
    under = {"predicate": 1.0, "object": mug, "subject": desk}
    path = write(tmp_path / "annotations.json", json.dumps({"empty.jpg": [], "a.jpg": [on, under, on]}))
    assert "objects.json is not beside it" in fault(path)
    write(tmp_path / "objects.json", '["mug", "desk"]')
    write(tmp_path / "predicates.json", '["on", "under"]')
    empty, regions = scenes(path)
    assert objects(empty) == []
    assert objects(regions) == [("mug", [120, 40, 160, 100]), ("desk", [10, 100, 290, 190])]
    assert (regions.scene.edge_index.tolist(), regions.scene.relations) == ([[0, 1], [1, 0]], ["on", "under"])


def test_photos_beside_their_labels_are_read_as_photos_until_the_labels_are_named(tmp_path, color_extractor):
    folder = tmp_path / "both"
    photo(folder / "a.png")
    labels = [write(folder / "a.txt", ROW), write(folder / "classes.txt", "jar")]
    messages = run(tmp_path / "photos", "images", folder)
    assert "not its YOLO labels; for scenes, name their data.yaml or classes.txt" in messages
    assert len(color_extractor.extracted) == 1
    for cache, sources in ((tmp_path / "all", labels), (tmp_path / "classes", labels[1:])):
        run(cache, "images", *sources)
        assert Cache(cache).features("default").read(["a"]).boxes.tolist() == [[80, 20, 120, 30]]
