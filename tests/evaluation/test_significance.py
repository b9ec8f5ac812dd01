import numpy as np
import pytest

from dcgcn_pyg.evaluation.significance import estimate


def test_the_interval_is_the_normal_one_for_many_independent_images():
    values = np.random.default_rng(0).normal(1, 10, 400)
    found, error = estimate(values, list(map(str, range(400)))), values.std() / 20
    assert found[:3] == pytest.approx(values.mean() + np.array([0, -1.96, 1.96]) * error, abs=0.12 * error)


def test_repeating_each_question_within_its_image_adds_no_certainty():
    values, images = np.random.default_rng(0).normal(1, 10, 50), np.arange(50).astype(str)
    assert estimate(values.repeat(9), images.repeat(9)) == pytest.approx(estimate(values, images))


@pytest.mark.parametrize(("values", "exact"), [([1, 1, 1, 1, 1], 2 / 32), ([3, 1, -1], 6 / 8), ([0, 0], 1)])
def test_p_values_counted_by_hand(values, exact):
    assert estimate(np.array(values, float), list("abcde"[: len(values)])).p_value == pytest.approx(
        exact, abs=0.02
    )
