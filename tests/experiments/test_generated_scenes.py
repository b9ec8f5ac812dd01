import json
import re
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from experiments.scenes import questions, splits
from experiments.scenes.__main__ import main
from experiments.scenes.scene import Scene, Thing
from experiments.scenes.vocabulary import Vocabulary, plural, read_vocabulary

NAMES = [
    "sofa",
    "taxi",
    "rock",
    "gift",
    "pillow",
    "hat",
    "dog",
    "tree",
    "trees",
    "kite",
    "cup",
    "plate",
    "spoon",
    "fork",
    "boat",
    "bike",
    "lemon",
    "goat",
    "drum",
    "flag",
    "vase",
    "bell",
    "candle",
    "ladder",
    "bucket",
    "wagon",
    "anchor",
]
ATTRIBUTES = ["red", "blue", "green", "pink", "white", "wood", "metal", "rubber", "wet", "round", "old"]
RELATIONS = ["to the left of", "on", "under", "holding", "pulling", "chasing", "watching"]
SIZES = {"train": 320, "val": 272, "test": 272}


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    labels = {"attributes": ATTRIBUTES, "relations": [{"name": name} for name in RELATIONS]}
    objects = {name: {"name": name, **labels} for name in [*NAMES, "pine tree"]}
    (folder / "train_sceneGraphs.json").write_text(json.dumps({"1": {"objects": objects}}))
    return read_vocabulary(folder)


def generate(vocabulary, out, seed, sizes=SIZES):
    splits.write_splits(vocabulary, out, seed, sizes)
    return {file.stem: list(map(json.loads, file.read_text().splitlines())) for file in out.iterdir()}


@pytest.fixture(scope="module")
def files(vocabulary, tmp_path_factory):
    return generate(vocabulary, tmp_path_factory.mktemp("out"), 0)


def test_the_seed_decides_the_files(vocabulary, files, tmp_path):
    assert generate(vocabulary, tmp_path / "same", 0) == files
    assert generate(vocabulary, tmp_path / "other", 1, {"train": 320})["train"] != files["train"]


def test_splits_are_balanced_and_share_no_scene(files):
    ids = [image_id for split in SIZES for image_id in {row["image_id"] for row in files[split]}]
    assert sorted(ids) == sorted(scene["image_id"] for scene in files["scenes"])
    assert set(Counter(row["kind"] for row in files["train"]).values()) == {20}
    assert set(Counter((row["kind"], row["wording"]) for row in files["val"]).values()) == {8}
    for split in SIZES:
        answers = Counter(row["answer"] for row in files[split])
        assert answers["yes"] == answers["no"] > 0


def test_scenes_are_sparse_and_unambiguous_and_agree_with_their_boxes(files):
    for scene in files["scenes"]:
        names, size = {thing["name"] for thing in scene["objects"]}, len(scene["objects"])
        assert 8 <= size <= 20
        assert len(names & {"tree", "trees", "pine tree"}) <= 1
        assert size <= len(scene["relations"]) < size * (size - 1) / 4
        for subject, relation, target in scene["relations"]:
            a, b = scene["objects"][subject]["box"], scene["objects"][target]["box"]
            assert {"to the left of": a[0] < b[0], "on": a[1] < b[1], "under": a[1] > b[1]}.get(
                relation, True
            )


def test_training_has_no_new_label_or_synonym(vocabulary, files):
    new = {row["answer"] for split in ("val", "test") for row in files[split] if row["kind"] == "new_label"}
    synonyms = splits.divide(vocabulary, 0)[1].synonyms.values()
    assert all(new & set(labels) for labels in (vocabulary.names, ATTRIBUTES, RELATIONS))
    assert any(word in row["question"] for word in synonyms for row in files["val"])
    scenes = [scene for scene in files["scenes"] if scene["image_id"].startswith("train")]
    assert not re.findall(rf"\b({'|'.join([*new, *synonyms])})s?\b", json.dumps([scenes, files["train"]]))


def test_each_split_keeps_to_its_wordings(files):
    def pattern(wording):
        text = re.sub(r"([?.])", r"\\\1", wording).replace("{y}", "(the|an?|some) .+")
        text = re.sub(r"{\w+}", ".+", text)
        return text.replace("[", "(?:").replace("]", ")")

    wordings = {
        split: [text for texts in forms.values() for text in texts]
        for split, forms in splits.read_wordings().items()
    }
    assert sum(len(set(texts)) for texts in wordings.values()) == len(set().union(*wordings.values()))
    patterns = {split: re.compile("|".join(map(pattern, texts)), re.I) for split, texts in wordings.items()}
    for split in SIZES:
        for row in files[split]:
            assert patterns[split if row["wording"] == "unseen" else "train"].fullmatch(row["question"])
    assert not any(
        patterns[split].fullmatch(row["question"]) for split in ("val", "test") for row in files["train"]
    )


SOFA = Thing("sofa", {"color": "red", "material": "wood"}, (0, 200, 300, 400))
BIG_DOG = Thing("dog", {"color": "white"}, (100, 120, 200, 220))
SMALL_DOG = Thing("dog", {"color": "blue"}, (500, 420, 550, 470))
CUP = Thing("cup", {"color": "red", "material": "metal"}, (400, 10, 420, 30))
ROOM = Scene([SOFA, BIG_DOG, SMALL_DOG, CUP], [(BIG_DOG, "on", SOFA), (CUP, "chasing", BIG_DOG)])
KNOWN = Vocabulary(["sofa", "dog", "cup", "apple"], [], [], {"sofa": "couch"})


def everything_asked(ask, yes, **settings):
    """All that it asks about the room, each as its slots and its answer."""
    draw, found = questions.Draw(ROOM, KNOWN, KNOWN, Random(0), yes), set()
    for _ in range(400):
        with suppress(questions.Unfit):
            question = ask(draw, **settings)
            found.add("/".join([*question.slots.values(), question.answer]))
    return found


@pytest.mark.parametrize(
    ("ask", "settings", "yes", "expected"),
    [
        (questions.exist, {"detailed": False}, True, "a sofa/yes; a dog/yes; a cup/yes"),
        (questions.exist, {"detailed": False}, False, "an apple/no"),
        (
            questions.exist,
            {"detailed": True},
            False,
            "a red dog/no; a white sofa/no; a blue sofa/no; a metal sofa/no; "
            "a white cup/no; a blue cup/no; a wood cup/no",
        ),
        (questions.count, {"number": 2, "detailed": False}, True, "dogs/2"),
        (questions.count, {"number": 1, "detailed": True}, True, "white dogs/1; blue dogs/1"),
        (questions.query, {"kind": "color"}, True, "the sofa/red; the cup/red"),
        (questions.verify_attribute, {"kind": "material"}, False, "the sofa/metal/no; the cup/wood/no"),
        (
            questions.choose,
            {"kind": "material"},
            True,
            "the sofa/wood/metal/material/wood; the sofa/metal/wood/material/wood; "
            "the cup/wood/metal/material/metal; the cup/metal/wood/material/metal",
        ),
        (questions.name_related, {"to_subject": True}, True, "the sofa/on/dog; the white dog/chasing/cup"),
        (questions.name_related, {"to_subject": False}, True, "the white dog/on/sofa; the cup/chasing/dog"),
        (questions.what_relation, {}, True, "the white dog/the sofa/on; the cup/the white dog/chasing"),
        (questions.extreme, {"scale": "size", "way": "larger", "of_a_name": False}, True, "sofa"),
        (
            questions.extreme,
            {"scale": "size", "way": "smaller", "of_a_name": True},
            True,
            "dog/dogs/color/blue",
        ),
        (questions.extreme, {"scale": "position", "way": "up", "of_a_name": False}, True, "cup"),
        (questions.extreme, {"scale": "position", "way": "right", "of_a_name": False}, True, "dog"),
        # The sofa starts further left than the white dog, but ends further right.
        (
            questions.compare,
            {"scale": "position", "way": "left", "which": False},
            False,
            "the cup/the sofa/no; the blue dog/the sofa/no; the cup/the white dog/no; "
            "the blue dog/the cup/no",
        ),
        (questions.name_same, {"kind": "color"}, True, "the sofa/color/cup; the cup/color/sofa"),
        (
            questions.verify_same,
            {"kind": "color"},
            True,
            "the sofa/the cup/color/yes; the cup/the sofa/color/yes",
        ),
        (
            questions.logic,
            {"both": True, "detailed": False},
            False,
            "a sofa/an apple/no; a dog/an apple/no; a cup/an apple/no; "
            "an apple/a sofa/no; an apple/a dog/no; an apple/a cup/no",
        ),
        (questions.synonym, {"form": "query", "new": False}, True, "the couch/red"),
    ],
)
def test_answers_about_a_worked_scene(ask, settings, yes, expected):
    assert everything_asked(ask, yes, **settings) == set(expected.split("; "))


def test_two_relations_are_followed_in_order():
    asked = everything_asked(questions.through_relations, True, kind="material", to_subjects=(True, True))
    assert "the thing chasing the dog on the sofa/metal" in asked
    assert all(re.fullmatch(".* chasing .* on the sofa/metal", text) for text in asked)


def test_a_false_relation_is_false_in_other_words_too():
    asked = everything_asked(questions.verify_relation, False)
    assert {"the sofa/on/the white dog/no", "the blue dog/on/the sofa/no"} <= asked
    assert not {"the white dog/on/the sofa/no", "the cup/chasing/the white dog/no"} & asked
    assert ROOM.arguable((SOFA, "sitting under", BIG_DOG))
    assert ROOM.arguable((CUP, "to the right of", SOFA))
    assert not ROOM.arguable((CUP, "to the left of", SOFA))


def test_plurals():
    names = ["woman", "lady", "boy", "bench", "wine glass"]
    assert list(map(plural, names)) == ["women", "ladies", "boys", "benches", "wine glasses"]


def test_a_folder_without_graphs_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), str(tmp_path / "out")])
    assert "has no *sceneGraphs.json" in capsys.readouterr().err
