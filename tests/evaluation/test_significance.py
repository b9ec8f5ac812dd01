import numpy as np
import pytest
from scipy import stats

from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.evaluation.significance import comparison, difference, estimate, score_interval
from experiments.interval_coverage import coverage, difference_coverage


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


def test_five_wins_and_no_loss_leave_zero_possible_and_six_do_not():
    five, six = (estimate(100.0 * (np.arange(1000) < wins), np.arange(1000)) for wins in (5, 6))
    assert five.p_value == pytest.approx(stats.binomtest(5, 5).pvalue, abs=0.01)
    assert six.p_value == pytest.approx(stats.binomtest(6, 6).pvalue, abs=0.01)
    assert five.low <= 0 < six.low
    assert five.high == pytest.approx(
        100 * stats.binomtest(5, 1000).proportion_ci(method="wilson").high, abs=0.01
    )


def test_ten_agreeing_clusters_of_unequal_size_leave_out_zero():
    clusters = np.arange(10).repeat([400, *[20] * 9])
    wins = np.where(clusters == 0, np.arange(580) % 100 == 0, np.arange(580) % 3 == 0)
    found = estimate(100.0 * wins, clusters)
    assert found.p_value == pytest.approx(2 / 2**10, abs=0.002)
    assert found.low > 0


def test_rounding_keeps_a_narrow_lead_s_interval_above_zero():
    count = 40_000
    asked = Results(range(count), [str(row % 200) for row in range(count)], [], [Reference(["x"])] * count)
    ours = asked._replace(answers=["x"] * 6 + ["y"] * (count - 6))
    found = comparison([ours], [asked._replace(answers=["y"] * count)], "2021")
    assert (found["p_value"] < 0.05, found["interval"][0] > 0) == (True, True)


@pytest.mark.parametrize(("disagreement", "win_share"), [(0.02, 0.9), (0.3, 0.65)])
def test_a_difference_s_interval_covers_and_agrees_with_its_p_value(monkeypatch, disagreement, win_share):
    monkeypatch.setattr("dcgcn_pyg.evaluation.significance.RESAMPLES", 400)
    covered, contradictions = difference_coverage(20, disagreement, win_share, 0.3, 0.8, 150)
    assert (covered >= 92, contradictions) == (True, 0)


def p_values(random, seeds, lead, repeats):
    """Synthetic: a run's skill depends on its seed, by 3 points, and a question's ease on its image."""
    images = np.arange(40).repeat(50)
    for _ in range(repeats):
        ease = random.uniform(0.3, 0.7, 40)[images]
        skills = (
            random.normal(shift, 0.03, (count, 1)) for shift, count in zip((lead, 0), seeds, strict=True)
        )
        ours, theirs = (100.0 * (random.random((len(skill), len(images))) < ease + skill) for skill in skills)
        yield difference(ours, theirs, images).p_value


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (1, 3)])
def test_two_sets_of_seeds_of_one_method_seldom_differ(monkeypatch, seeds):
    monkeypatch.setattr("dcgcn_pyg.evaluation.significance.RESAMPLES", 100)
    assert np.mean(np.fromiter(p_values(np.random.default_rng(0), seeds, 0, 200), float) < 0.05) <= 0.07


def test_a_real_lead_is_still_found():
    assert max(p_values(np.random.default_rng(0), (5, 5), 0.12, 3)) < 0.05


def test_without_noise_from_images_it_is_welch_s_interval():
    """Variances of 1 over 3 seeds each give 4 degrees of freedom, whose 97.5% point is 2.776."""
    ours, theirs = (np.array(means, float)[:, None].repeat(50, 1) for means in ([4, 5, 6], [1, 2, 3]))
    found, half = difference(ours, theirs, np.arange(50)), 2.776 * (2 / 3) ** 0.5
    assert found[:3] == pytest.approx((3, 3 - half, 3 + half), abs=0.15)


def test_with_one_question_an_image_it_is_wilson_s_interval():
    wilson = stats.binomtest(930, 1000).proportion_ci(method="wilson")
    assert score_interval(1.0 * (np.arange(1000) < 930), np.arange(1000)) == pytest.approx(wilson, abs=1e-4)


def test_a_perfect_score_and_a_single_image_leave_doubt():
    low, high = score_interval(np.ones(100), np.arange(20).repeat(5))
    assert (low, high) == pytest.approx((0.82, 1), abs=0.005)
    assert score_interval(np.array([1.0, 0, 1]), np.zeros(3)) == (0, 1)


def test_images_that_happen_to_agree_are_worth_no_more_than_their_questions():
    scores, images = np.tile([1.0, 0], 20), np.arange(10).repeat(4)
    assert score_interval(scores, images) == pytest.approx(
        stats.binomtest(20, 40).proportion_ci(method="wilson")
    )
    assert estimate(scores, images).high == pytest.approx(0.5 + 1.96 * 0.5 / 40**0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("count", "accuracy", "correlation"), [(20, 0.5, 0.3), (20, 0.8, 0.1), (25, 0.95, 0.15), (100, 0.7, 0.3)]
)
def test_the_intervals_cover_the_truth_19_times_in_20(count, accuracy, correlation):
    assert 93 <= coverage(count, accuracy, correlation, 0.8, 1500) <= 97
