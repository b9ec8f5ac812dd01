"""Scene graphs, and CLEVR's and GQA's questions, from their files to PyG's samples."""

import gzip
import json
import zipfile

import numpy as np
import pybase64
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcgcn_preprocess import limits
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import decode_image, encode_image
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers import json_stream
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_pyg import VQADataset
from tests.preprocessing.commands import question_file, refused, run
from tests.preprocessing.readers.scratch import write

CUP = {"name": "cup", "attributes": ["red"], "box": [10, 20, 60, 90]}
TABLE = {"name": "table", "box": [0, 80, 640, 480]}
OWN = {"image_id": 7, "width": 640, "height": 480, "relations": [[0, "on", 1]], "objects": [CUP, TABLE]}
AT_CUP, AT_TABLE = {"x": 10, "y": 20, "w": 50, "h": 70}, {"x": 0, "y": 80, "w": 640, "h": 400}
GQA = {
    "width": 640,
    "height": 480,
    "objects": {
        "91": {"name": "cup", "attributes": ["red"], "relations": [{"name": "on", "object": "15"}], **AT_CUP},
        "15": {"name": "table", "attributes": [], "relations": [], **AT_TABLE},
    },
}
GENOME = {
    "image_id": 7,
    "objects": [
        {"object_id": 91, "names": ["cup"], "attributes": ["red"], **AT_CUP},
        {"object_id": 15, "names": ["table"], **AT_TABLE},
    ],
    "relationships": [{"subject_id": 91, "predicate": "on", "object_id": 15, "synsets": []}],
}
CLEVR = {
    "image_filename": "CLEVR_val_000003.png",
    "objects": [
        {"shape": "cube", "size": "small", "color": "red", "material": "metal", "pixel_coords": [20, 30, 9]},
        {
            "shape": "sphere",
            "size": "large",
            "color": "blue",
            "material": "rubber",
            "pixel_coords": [90, 30, 9],
        },
    ],
    "relationships": {"left": [[], [0]], "right": [[1], []]},
}
ASKED = {"image_index": 3, "image_filename": "CLEVR_val_000003.png", "question": "How many?", "answer": "2"}
ASKED_IN_GQA = {"imageId": "7", "question": "What is it?", "answer": "cup", "types": {"structural": "query"}}


def stored(cache, image_id="7", features="default"):
    images = Cache(cache).features(features)
    return decode_image(images.record(image_id), images.recipe.width, image_id, "")


def triples(scene):
    pairs = zip(*scene.edge_index.tolist(), scene.relations, strict=True)
    return [(scene.names[subject], relation, scene.names[target]) for subject, target, relation in pairs]


def npz(path, boxes=(CUP["box"], TABLE["box"]), **arrays):
    np.savez(path, features=np.eye(len(boxes), 3), boxes=boxes, width=640, height=480, **arrays)
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mine.jsonl", json.dumps(OWN)),
        (
            "mine.jsonl",
            "\ufeff\r\n" + json.dumps({key.upper(): value for key, value in OWN.items()}) + "\r\n\r\n",
        ),
        ("list.json", json.dumps([OWN], indent="\t")),
        ("one.json", json.dumps(OWN, indent=2)),
        ("7.json", json.dumps({key: value for key, value in OWN.items() if key != "image_id"})),
        ("train_sceneGraphs.json", json.dumps({"7": GQA})),
        ("indented.json", json.dumps({"7": GQA}, indent=1)),
        ("scene_graphs.json", json.dumps([GENOME])),
    ],
)
def test_every_layout_gives_the_same_sample(tmp_path, name, text):
    run(tmp_path / "cache", "images", write(tmp_path / name, text))
    run(tmp_path / "cache", "questions", question_file(tmp_path / "q.jsonl", {"image_id": 7}), "--split=val")
    (sample,) = VQADataset(tmp_path / "cache", "val")
    regions, relates = sample["region"], sample["region", "relates", "region"]
    assert (regions.names, regions.attributes, regions.x.shape) == (["cup", "table"], [["red"], []], (2, 0))
    assert (regions.box.tolist(), sample.image_size) == ([CUP["box"], TABLE["box"]], (640, 480))
    assert (relates.edge_index.tolist(), relates.relations) == ([[0], [1]], ["on"])


def test_clevr_lists_the_subjects_under_their_object(tmp_path):
    (regions,) = read_regions(write(tmp_path / "scenes.json", json.dumps({"info": {}, "scenes": [CLEVR]})))
    assert triples(regions.scene) == [("cube", "left", "sphere"), ("sphere", "right", "cube")]
    assert (regions.image_id, regions.scene.attributes[0]) == ("CLEVR_val_000003", ("small", "red", "metal"))


@pytest.mark.parametrize(
    ("functions", "kind", "relational"),
    [
        (["scene", "relate", "count"], "count", "yes"),
        (["exist"], "exist", "no"),
        (["equal_integer"], "compare numbers", "no"),
        (["less_than"], "compare numbers", "no"),
        (["same_size", "query_color"], "query attribute", "no"),
        (["equal_shape"], "compare attribute", "no"),
    ],
)
def test_a_clevr_question_has_the_papers_type_and_no_program(tmp_path, functions, kind, relational):
    record = ASKED | {"question_index": 0, "program": [{"function": name} for name in functions]}
    (question,) = read_questions(write(tmp_path / "q.json", json.dumps({"questions": [record]}))).questions
    assert (question.question_id, question.image_id, question.question_type) == (0, "CLEVR_val_000003", kind)
    assert question.extra_fields == {"function": functions[-1], "relational": relational}


def test_gqa_s_ids_stay_text(real_data):
    folder = real_data / "failing_inputs" / "gqa"
    found = read_questions(folder / "val_balanced_questions.json").questions
    for question, expected in zip(
        found, json.loads((folder / "expected.json").read_text())["questions"], strict=True
    ):
        assert json.loads(json.dumps({key: getattr(question, key) for key in expected})) == expected


def test_the_real_graphs_are_whole(real_data, tmp_path):
    path = real_data / "gqa_sample" / "train_sceneGraphs.json"
    run(tmp_path, "images", path)
    for image_id, graph in json.loads(path.read_text()).items():
        objects = graph["objects"]
        expected = [
            (each["name"], relation["name"], objects[relation["object"]]["name"])
            for each in objects.values()
            for relation in each["relations"]
        ]
        assert triples(stored(tmp_path, image_id).scene) == expected


def test_both_downloads_are_found_also_in_archives(tmp_path):
    for name, files in {
        "clevr": {
            "scenes/CLEVR_val_scenes.json": {"scenes": [CLEVR]},
            "CLEVR_val_questions.json": {"questions": [ASKED]},
        },
        "gqa": {"val_sceneGraphs.json": {"7": GQA}, "val_balanced_questions.json": {"01": ASKED_IN_GQA}},
    }.items():
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            for member, document in files.items():
                archive.writestr(member + ".gz", gzip.compress(json.dumps(document).encode()))
        run(tmp_path / name, "dataset", tmp_path / f"{name}.zip")
        assert len(VQADataset(tmp_path / name, "val")[0]["region"].names) == 2


def with_object(**changes):
    return json.dumps(OWN | {"objects": [CUP | changes, TABLE]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(OWN | {"relations": [[0, "on", 2]]}), r"line 1, image 7: the relation .* names object 2"),
        (json.dumps(OWN | {"relations": [[-1, "on", 1]]}), "names object -1"),
        (json.dumps(OWN | {"relations": [[0, 1, "on"]]}), r'in the middle: \[0, "on", 1]'),
        (json.dumps(OWN | {"relations": [[0, "on", 1, 0.5], [1, "under", 0]]}), "differ in length"),
        (
            json.dumps({"7": GQA}).replace('"object": "15"', '"object": "16"'),
            "record 1, image 7: .* object 16",
        ),
        (json.dumps({"7": GQA}).replace('"15": {', '"91": {'), "two objects have the id 91"),
        (json.dumps([GENOME]).replace('15, "names', '91, "names'), "two objects have the id 91"),
        (
            json.dumps({"7": GQA, "8": GQA | {"width": 9}}).replace('"8"', '"7"'),
            "record 2, image 7: is a duplicate",
        ),
        (json.dumps(OWN) + "\n" + with_object(name="mug"), "line 2, image 7: is a duplicate id: .*line 1"),
        (json.dumps({"7": GQA, "8": GQA}, indent=1)[:-40], r"line \d\d: is not valid JSON.*cut short"),
        (json.dumps([GENOME]) + "]", "line 1: .*Remove what follows the last bracket"),
        (json.dumps(OWN) + "\n" + json.dumps(OWN)[:50], "line 2: is not valid JSON"),
        (json.dumps(OWN).replace('"relations"', '"edges"'), "Give it as 'relations'"),
        (json.dumps(OWN).replace('"box"', '"bbox"'), "object 0, image 7: has the key 'bbox'"),
        (json.dumps(OWN).replace('"attributes"', '"Color"'), "has the key 'color'"),
        (with_object(id=1), "could be an id or a position"),
        (with_object(box=[60, 20, 10, 90]), "inverted"),
        (with_object(name="\ud800"), "surrogate|UTF-8"),
        (with_object(name="x" * (limits.MAX_LABEL_CHARACTERS + 1)), "The limit is 256"),
        (with_object(attributes=["x"] * (limits.MAX_ATTRIBUTES + 1)), "The limit is 256"),
        (json.dumps(OWN | {"objects": [CUP] * (limits.MAX_REGIONS + 1)}), "has 2,049 regions"),
        (json.dumps({"questions": [ASKED]}), "holds questions"),
        (json.dumps({"01": ASKED_IN_GQA}), "holds questions"),
        ('{"a": 1}', "holds no scene graphs"),
        (with_object(score=1e300), "a score is infinite"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(26),
)
def test_a_fault_is_named_and_the_cache_stays(tmp_path, text, message):
    run(tmp_path / "cache", "images", write(tmp_path / "good.jsonl", json.dumps(OWN | {"image_id": 1})))
    error = refused(tmp_path / "cache", "images", write(tmp_path / "bad.json", text))
    with pytest.raises(InputError, match=f"bad.json.*({message})"):
        raise InputError("", error)


def test_a_bad_scene_can_be_skipped_and_an_empty_one_is_valid(tmp_path):
    graphs = {"1": {"width": 9}, "2": GQA | {"objects": {}}, "3": 5, "7": GQA}
    assert "skipped: 2" in run(
        tmp_path / "cache", "images", write(tmp_path / "g.json", json.dumps(graphs)), "--skip-bad"
    )
    assert (stored(tmp_path / "cache", "2").scene.names, stored(tmp_path / "cache").scene.names) == (
        [],
        ["cup", "table"],
    )


LABELS = st.text('ab é\n"<$', max_size=4)


@given(
    objects=st.lists(
        st.fixed_dictionaries({"name": LABELS, "attributes": st.lists(LABELS, max_size=3)}), max_size=5
    ),
    relations=st.lists(
        st.tuples(st.integers(0, 4), LABELS, st.integers(0, 4), st.integers(-9, 9)), max_size=9
    ),
    chunk=st.integers(1, 40),
)
def test_any_scene_comes_back_however_the_file_is_cut_into_chunks(
    tmp_path_factory, objects, relations, chunk
):
    relations = [relation for relation in relations if max(relation[0], relation[2]) < len(objects)]
    path = tmp_path_factory.getbasetemp() / "any.json"
    write(
        path, json.dumps({"objects": objects, "relations": relations, "width": 1234, "height": 1e3}, indent=1)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "CHUNK_BYTES", chunk)
        (regions,) = read_regions(path)
    found = decode_image(memoryview(encode_image(regions)), 0, "", "")

    def tidy(text):
        return " ".join(text.split())

    assert (found.size, found.scene.names) == ((1234, 1000), [tidy(each["name"]) for each in objects])
    assert found.scene.attributes == [list(filter(None, map(tidy, each["attributes"]))) for each in objects]
    edges = zip(
        found.scene.edge_index[0],
        found.scene.relations,
        found.scene.edge_index[1],
        found.scene.edge_attr.ravel(),
        strict=True,
    )
    assert list(edges) == [(subject, tidy(name), target, value) for subject, name, target, value in relations]


def test_a_record_past_the_limit_is_refused_without_reading_on(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 10)
    monkeypatch.setattr(json_stream, "MAX_RECORD_CHARACTERS", 50)
    with pytest.raises(InputError, match="a record is over 50 characters"):
        list(read_regions(write(tmp_path / "g.json", json.dumps({"7": GQA}))))


def test_an_npz_keeps_its_edges(tmp_path):
    graph = {
        "names": ["cup", "table"],
        "edge_index": [[0], [1]],
        "relations": ["on"],
        "edge_attr": [[0.5, 2]],
    }
    run(tmp_path / "cache", "images", npz(tmp_path / "7.npz", **graph))
    regions = stored(tmp_path / "cache")
    assert (triples(regions.scene), regions.scene.edge_attr.tolist()) == (
        [("cup", "on", "table")],
        [[0.5, 2]],
    )
    assert regions.features.tolist() == np.eye(2, 3).tolist()
    for changes, message in (
        ({"names": ["cup"]}, "1 names for 2 regions"),
        ({"names": np.array(["cup", "table"], object)}, "dtype=str"),
        ({"edge_index": [[0], [2]]}, "joins objects 0 and 2"),
        ({"edge_index": [[0, 1]]}, "shape [2, E]"),
        ({"edge_index": [[0.5], [1]]}, "float64 [2, 1]"),
        ({"relations": ["on", "under"]}, "2 relations for 1 edges"),
        ({"edge_attr": [[np.nan, 1]]}, "NaN"),
        ({"edge_attr": [1.0]}, "1 values on an edge, and the set 2"),
    ):
        assert message in refused(tmp_path / "cache", "images", npz(tmp_path / "8.npz", **graph | changes))


def test_names_are_added_to_stored_images_only_with_replace(tmp_path):
    cache = tmp_path / "cache"
    run(cache, "images", npz(tmp_path / "7.npz"))
    assert "--replace" in refused(cache, "images", npz(tmp_path / "7.npz", names=["cup", "table"]))
    run(cache, "images", tmp_path / "7.npz", "--replace")
    assert stored(cache).scene.names == ["cup", "table"]
    assert "--replace" in refused(cache, "images", npz(tmp_path / "7.npz", names=["mug", "table"]))


def test_lxmert_s_classes_get_their_names(real_data):
    folder = real_data / "bottom_up_features" / "lxmert_tsv"
    scenes = {regions.image_id: regions.scene for regions in read_regions(folder / "train2014_obj36.tsv")}
    name, *_, ids, _, _, _, _, _, _ = (folder / "train2014_obj36.tsv").read_text().split("\n")[0].split("\t")
    classes = (folder / "objects_vocab.txt").read_text().splitlines()
    expected = [classes[number].split(",")[0] for number in np.frombuffer(pybase64.b64decode(ids), "<i8")]
    assert scenes[str(int(name[-12:]))].names == expected
    assert all(0 < score <= 1 for scene in scenes.values() for score in scene.scores)


def test_mmf_s_and_vinvl_s_classes_get_their_names(tmp_path):
    write(tmp_path / "objects_vocab.txt", "cat\ncup,mug\n")
    np.save(tmp_path / "7.npy", np.ones((1, 3)))
    info = {
        "bbox": np.array([CUP["box"]]),
        "image_width": 99,
        "image_height": 99,
        "cls_prob": np.array([[0.5, 0.1, 0.4]]),
    }
    np.save(tmp_path / "7_info.npy", info)
    encoded = pybase64.b64encode(np.float32([1, 2, 0, 0, 1, 1, 1, 1])).decode()
    write(tmp_path / "features.tsv", f"7\t1\t{encoded}\n")
    write(
        tmp_path / "predictions.tsv",
        '7\t{"image_w": 9, "image_h": 9, "objects": [{"class": "cup", "conf": 0.4}]}\n',
    )
    for name in ("7.npy", "features.tsv"):
        (regions,) = read_regions(tmp_path / name)
        assert (regions.scene.names, regions.scene.scores.tolist()) == (["cup"], [0.4])


def test_features_and_a_graph_join_by_overlap(tmp_path):
    cache, boxes = tmp_path / "cache", [[300, 0, 400, 50], [0, 90, 640, 480], [10, 20, 160, 90]]
    run(cache, "images", npz(tmp_path / "7.npz", boxes, names=["lamp", "desk", "tray"]))
    # The graph was drawn on the photo at half the size.
    halved = [each | {"box": [side / 2 for side in each["box"]]} for each in OWN["objects"]]
    graph = write(tmp_path / "g.jsonl", json.dumps(OWN | {"width": 320, "height": 240, "objects": halved}))
    assert "--join default" in refused(cache, "images", graph)
    run(cache, "images", graph, "--join", "default", "--features", "both")
    regions = stored(cache, features="both")
    # The table is region 1. The cup is a third of region 2: too little to be it, but it takes its features.
    assert (regions.scene.names, regions.boxes.tolist()) == (
        ["lamp", "table", "tray", "cup"],
        [*boxes, CUP["box"]],
    )
    assert (regions.features.argmax(axis=1).tolist(), triples(regions.scene)) == (
        [0, 1, 2, 2],
        [("cup", "on", "table")],
    )
    assert stored(cache).scene.names == ["lamp", "desk", "tray"]
    other = write(tmp_path / "other.jsonl", json.dumps(OWN | {"image_id": 8}))
    assert "has no features in 'default'" in refused(
        cache, "images", other, "--join=default", "--features=both"
    )
