import json
import shutil

import numpy as np
import pytest

from dcgcn_pyg import Predictor
from dcgcn_pyg.cli.ask import main
from dcgcn_pyg.runs.familiarity import Familiar, sketch
from dcgcn_pyg.runs.inputs import Inputs
from tests.commands import call, trained
from tests.preprocessing.commands import question_file
from tests.tiny_corpus import WIDTH

BOXES = [[0, 0, 9, 9], [5, 5, 20, 20]]
# The tiny corpus raises one of the first three channels. Both of these have features of its size.
USUAL, ODD = (np.tile(np.eye(WIDTH)[channel] * 3 + 1, (2, 1)) for channel in (0, 7))


def images(count, topics, random, regions=5):
    """Sketches of images that vary along the topics `[k, width]`."""
    features = random.normal(size=(count, 1, len(topics))) @ topics
    features = features + random.normal(size=(count, regions, topics.shape[1]))
    return np.stack(list(map(sketch, features)))


def flagged(familiar, moments):
    return (familiar.distances(moments) > familiar.limit).any(axis=1).mean()


@pytest.mark.parametrize(("count", "width", "regions"), [(60, 64, 5), (300, 16, 1), (300, 256, 5)])
def test_new_images_of_the_same_kind_pass_and_others_of_the_same_spread_do_not(count, width, regions):
    random = np.random.default_rng(0)
    own, other = random.choice([-2.0, 2.0], (2, 4, width))
    train = images(count, own, random, regions)
    familiar = Familiar.of(train, train[:0])
    assert flagged(familiar, images(500, own, random, regions)) < 0.05
    assert flagged(familiar, images(500, other, random, regions)) > 0.9


def test_a_plain_image_of_a_new_kind_stands_out_among_very_varied_ones():
    """Photos vary along many more topics than a few directions cover. A scan lies near their middle."""
    random = np.random.default_rng(0)
    topics = random.normal(size=(40, 256))
    photos = random.normal(size=(300, 1, 40)) @ topics + random.normal(size=(300, 16, 40)) @ topics
    scans = 3 * random.normal(size=256) + random.normal(size=(50, 16, 40)) @ topics
    photos, scans = (
        np.stack(list(map(sketch, each + random.normal(size=each.shape)))) for each in (photos, scans)
    )
    familiar = Familiar.of(photos[:200], photos[:0])
    assert flagged(familiar, photos[200:]) < 0.05
    assert flagged(familiar, scans) == 1


def test_validation_images_widen_a_limit_that_near_copies_have_narrowed():
    random = np.random.default_rng(0)
    topics = random.normal(size=(4, 64))
    train, val, test = (
        images(8, topics, random).repeat(20, axis=0),
        *np.split(images(1200, topics, random), [200]),
    )
    assert flagged(Familiar.of(train, val[:0]), test) > 0.5
    assert flagged(Familiar.of(train, val), test) < 0.05
    assert flagged(Familiar.of(train, val[:40]), test) < 0.1


def test_no_direction_gives_away_an_odd_training_image():
    random = np.random.default_rng(0)
    train = images(100, random.normal(size=(12, 128)), random)
    odd = random.normal(size=128) * 10
    train[0] = sketch(odd[None])
    familiar = Familiar.of(train, train[:0])
    seen, basis = (odd - familiar.centre) * familiar.scale, np.linalg.qr(familiar.directions.T)[0]
    assert np.square(seen @ basis).sum() < 0.5 * np.square(seen).sum()


def test_identical_images_stay_familiar_and_too_few_give_no_verdict():
    same = np.tile(sketch(np.array([[0.1, 0.7]])), (12, 1, 1))
    assert flagged(Familiar.of(same, same[:0]), same) == 0
    assert Familiar.of(same[:9], same) is None


def test_python_the_terminal_and_a_file_all_say_so(tiny_run, tmp_path, caplog):
    predictor = Predictor.load(tiny_run("dcgcn"))
    for name, features, verdict in (("usual", USUAL, False), ("odd", ODD, True)):
        np.savez(path := tmp_path / f"{name}.npz", features=features, boxes=BOXES, width=30, height=20)
        assert predictor.is_unfamiliar(path) is verdict
        outcome = call(main, [tiny_run("dcgcn"), path, "How many?", "--json"])
        assert json.loads(outcome.output)["unfamiliar"] is verdict
        assert ("looks unlike" in caplog.text) is verdict
    asked = question_file(tmp_path / "q.jsonl", {"image_id": "usual"}, {"image_id": "odd"})
    assert [row["unfamiliar"] for row in predictor.ask_file(asked)] == [False, True]
    assert "1 of 2 images, such as odd, look unlike" in caplog.text


def test_an_earlier_run_says_that_it_cannot_tell(tiny_run, tmp_path, caplog):
    path = shutil.copytree(tiny_run("dcgcn"), tmp_path / "run") / "inputs.safetensors"
    Inputs.load(path)._replace(familiar=None).save(path)
    predictor = Predictor.load(path.parent)
    assert predictor.is_unfamiliar((ODD * 20, BOXES)) is True
    assert predictor.is_unfamiliar((ODD, BOXES)) is None
    assert "cannot tell" in caplog.text


def test_a_scene_is_unfamiliar_if_most_of_its_names_are_new(scene_cache, tmp_path):
    trained(scene_cache, tmp_path, model="guided", epochs=1)
    predictor = Predictor.load(tmp_path)
    for names, verdict in (([], False), (["cup", "desk", "zorp"], False), (["cup", "liver", "lung"], True)):
        assert predictor.is_unfamiliar({"objects": [{"name": name} for name in names]}) is verdict
