import numpy as np
import pytest
import torch

from dcgcn_preprocess.records.region_parts import RegionParts


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_features_split_into_the_parts_that_made_them(convert, leading):
    random = np.random.default_rng(0)
    appearance, colours, keys = (random.random((*leading, width)) for width in (5, 27, 4))
    features = convert(np.concatenate([appearance, colours, keys], axis=-1))
    parts = RegionParts.split(features, key_width=4)
    assert type(parts.keys) is type(features)
    assert parts.appearance.tolist() == appearance.tolist()
    assert parts.colours.tolist() == colours.tolist()
    assert parts.keys.tolist() == keys.tolist()


def test_without_a_detector_everything_is_appearance():
    parts = RegionParts.split(np.ones((3, 40)), key_width=0)
    assert [part.shape for part in parts] == [(3, 40), (3, 0), (3, 0)]


def test_features_too_narrow_for_their_parts_are_refused():
    with pytest.raises(ValueError, match="width 30 cannot hold"):
        RegionParts.split(np.ones((3, 30)), key_width=4)
