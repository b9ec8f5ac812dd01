import numpy as np
import pytest

from dcgcn_preprocess.cache.rounding import to_float16


def assert_same_bits_as_numpy(values):
    found = to_float16(values)
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found.view(np.uint16), values.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize("sign", [1, -1])
def test_every_float16_every_tie_and_their_neighbours(sign):
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    points = np.concatenate([exact, (exact[:-1] + exact[1:]) / 2])
    around = [np.nextafter(points, np.float32(bound)) for bound in (0, exact[-1])]
    assert_same_bits_as_numpy(sign * np.stack([points, *around]))


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
def test_any_float_type_and_layout_is_taken_and_left_unchanged(dtype):
    values = np.random.default_rng(0).standard_normal((50, 40)).astype(dtype)
    before = values.copy()
    for view in (values, values.T, values[::2, ::3], values[:0]):
        assert_same_bits_as_numpy(view)
    np.testing.assert_array_equal(values, before)


@pytest.mark.parametrize("value", [65_510, 1e9, -np.inf, np.nan])
def test_values_beyond_float16(value):
    with np.errstate(over="ignore"):
        assert_same_bits_as_numpy(np.float32([1, value]))
