"""What asking makes of a new image is what the cache would give back for it."""

import numpy as np
import pytest

from dcgcn_preprocess.cache.encoding import PackedImages, encode_image, pack_images
from dcgcn_preprocess.cache.grounded import decode_grounding, encode_grounding
from dcgcn_preprocess.cache.rounding import RoundedGrounding, RoundedMatrix
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.scene import Scene

BOXES = np.array([[0, 0, 5.1, 5.1], [2, 2, 7.3, 7.3], [8, 8, 9, 9]])
NAMES = ["red  cup", "", "plate"]
EDGES = np.array([[2, 0], [0, 1]], np.int32)
SCENES = {
    "none": None,
    "names": Scene(NAMES),
    "no edges": Scene(NAMES, edge_attr=np.zeros((0, 2))),
    "relations": Scene(NAMES, edge_index=EDGES, relations=["on", "plate"]),
    "everything": Scene(
        NAMES, [["big", " "], [], ["big"]], np.array([0.1, np.nan, 1]), EDGES, ["on", ""], np.eye(2) / 3
    ),
    "no objects": Scene([]),
}


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_a_new_image_equals_a_stored_one(scene, times):
    count = len(scene.names) if scene else len(BOXES)
    width = 4 if count else 0
    features = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)
    regions = Regions("", features, BOXES[:count], (10, 12), "", scene)
    stored = pack_images([memoryview(encode_image(regions))] * times, width)
    assert_same(PackedImages.of(regions).repeated(times), stored)


@pytest.mark.parametrize(("width", "edges"), [(6, 2), (0, 2), (6, 0)])
def test_a_new_grounding_equals_a_stored_one(width, edges):
    normal = np.random.default_rng(0).normal
    grounding = Grounding(
        normal(size=(4, width)), normal(size=width), EDGES[:, :edges], normal(size=(edges, 3))
    )
    assert_same(RoundedGrounding.of(grounding).values(), decode_grounding(encode_grounding(grounding)))


def test_each_column_is_rounded_to_steps_of_its_own():
    rounded = RoundedMatrix.of(np.array([[127, -254, 0], [1.4, 3.2, 0]], np.float32))
    assert rounded.values().tolist() == [[127, -254, 0], [1, 4, 0]]
