"""A scene with one ordinary mistake is read as it was meant, or refused with what to write."""

import pytest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.images import image_record
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.records import check_regions
from tests.preprocessing.readers.scratch import write
from tests.preprocessing.readers.test_scene_graphs import triples

SCENE = """{
  "objects": [
    {"name": "cup", "attributes": ["red"]},
    {"name": "table"}
  ],
  "relations": [[0, "on", 1]]
}"""


def scene_with(old, new, folder):
    assert old in SCENE
    regions = image_record(write(folder / "scene.json", SCENE.replace(old, new)))
    check_regions(regions, regions.place)
    return regions


@pytest.mark.parametrize(
    ("old", "new", "place", "advice"),
    [
        ('"table"}', '"table"},', "line 4", "Remove the comma"),
        ('["red"]},', '["red"]}', "line 3", "Write a comma after this }"),
        ('"cup"', "\u201ccup\u201d", "line 3", "straight quotes"),
        ('"table"', "'table'", "line 4", "double quotes"),
        ('"red"', "red", "line 3", 'in double quotes: "red"'),
        ('"table"}', '"table}', "line 4", "Close the text"),
        ('"table"}', '"table"} // big', "line 4", "Remove the comment"),
        ('"table"}', '"NaN",\n"score": NaN}', "line 5", "Write a number"),
        ("{\n", "// my desk\n{\n", "line 1", "Remove the comment"),
        ("1]]\n}", "1]]", "line 6", "Close every bracket"),
        ('"attributes"', '"atributes"', "has the key 'atributes'", "Give it as 'attributes'"),
        ('"attributes"', '"colors"', "has the key 'colors'", '"attributes": ["red", "small"]'),
        ('"relations"', '"realtions"', "has the key 'realtions'", "Give it as 'relations'"),
        ('"objects"', '"objets"', "has the key 'objets'", "Give it as 'objects'"),
        ('"name": "table"', '"nmae": "table"', "object 1", "Give it as 'name'"),
        ('["red"]', '{"color": "red"}', "object 0", '"attributes": ["red", "small"]'),
        ('"table"}', '"table", "box": [1, 2]}', "object 1", "[x1, y1, x2, y2]"),
        ('"table"}', '"table", "box": [100, 100, 20, 30]}', "box 1", "[100, 100, 120, 130]"),
        ('"table"}', '"table", "relations": [["under", 0]]}', "object 1", 'beside "objects"'),
        ('[0, "on", 1]', '[0, 1, "on"]', '[0, 1, "on"]', '[0, "on", 1]'),
        ('[0, "on", 1]', '["on", 1, 0]', '["on", 1, 0]', '[1, "on", 0]'),
        ('[[0, "on", 1]]', '[0, "on", 1]', "the relation 0", '[0, "on", 1]'),
        ('[0, "on", 1]', '["mug", "on", 1]', "no object is called 'mug'", 'The names are ["cup", "table"]'),
    ],
)
def test_a_mistake_gets_its_place_and_what_to_write(old, new, place, advice, tmp_path):
    with pytest.raises(InputError) as caught:
        scene_with(old, new, tmp_path)
    assert place in f"{caught.value.place}: {caught.value.problem}"
    assert advice in caught.value.remedy


def test_a_relation_may_name_an_object_that_has_no_namesake(tmp_path):
    regions = scene_with('[0, "on", 1]', '["Table", "under", "cup"]', tmp_path)
    assert triples(regions.scene) == [("table", "under", "cup")]
    with pytest.raises(InputError, match=r"2 objects are called 'cup'.* 0 or 2"):
        image_record({"objects": ["cup", "table", "cup"], "relations": [["cup", "on", "table"]]})


def test_objects_keyed_by_name_are_shown_as_a_list():
    with pytest.raises(InputError, match=r'"objects": \[{"name": "cup"'):
        image_record({"objects": {"cup": {"attributes": ["red"]}, "table": {}}})


def test_any_other_key_is_named(tmp_path):
    (caution,) = scene_with('["red"]', '["red"], "size": "small"', tmp_path).cautions
    assert "the key 'size' of an object is not read" in caution


def test_a_file_of_questions_gets_the_same_advice(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*Remove the comma"):
        read_questions(write(tmp_path / "q.json", '[\n{"image": 1, "question": "Why?"},\n]'))
