"""Every expected value is worked out by hand."""

import math

import numpy as np
import pytest

from training.comparison import ranking

# Ranks: A is 1, 1, 1, 2, 1, 1; B is 2, 2, 3, 1, 2, 2; C is 3, 3, 2, 3, 3, 3.
SCORES = np.array(
    [
        [0.80, 0.79, 0.70],
        [0.75, 0.72, 0.64],
        [0.90, 0.85, 0.86],
        [0.60, 0.62, 0.55],
        [0.70, 0.66, 0.62],
        [0.85, 0.79, 0.76],
    ]
)


def test_mean_ranks_and_wins():
    assert ranking.ranks(SCORES).sum(axis=0).tolist() == [7, 12, 17]
    assert ranking.wins(SCORES).tolist() == [5, 1, 0]


def test_equal_scores_share_their_ranks_and_their_win():
    tied = np.array([[0.7, 0.7, 0.6]])

    assert ranking.ranks(tied).tolist() == [[1.5, 1.5, 3]]
    assert ranking.wins(tied).tolist() == [0.5, 0.5, 0]


def test_friedman():
    # 12 / (6 * 3 * 4) * (49 + 144 + 289) - 3 * 6 * 4; with two degrees of freedom, p is exp(-statistic / 2).
    test = ranking.friedman(SCORES)

    assert (test.statistic, test.p) == pytest.approx((25 / 3, math.exp(-25 / 6)))


@pytest.mark.parametrize("scores", [SCORES[:1], SCORES[:, :2], np.ones((3, 3))], ids=["row", "columns", "ties"])
def test_friedman_is_left_out_where_it_is_undefined(scores):
    assert ranking.friedman(scores) is None


def test_wilcoxon_with_holms_correction():
    # Of 64 sign patterns, twice those whose negative ranks sum to no more than here: 2 for A-B, 0 for A-C, 1 for B-C.
    tests = ranking.wilcoxon_holm(SCORES, ["A", "B", "C"])

    assert [(test.first, test.second) for test in tests] == [("A", "B"), ("A", "C"), ("B", "C")]
    assert [test.p for test in tests] == pytest.approx([6 / 64, 2 / 64, 4 / 64])
    # From the smallest: times 3, times 2, and times 1 but no less than the one before.
    assert [test.p_holm for test in tests] == pytest.approx([8 / 64, 6 / 64, 8 / 64])


def test_equal_encoders_do_not_differ():
    assert ranking.wilcoxon_holm(np.ones((4, 2)), ["A", "B"])[0].p_holm == 1


def test_the_critical_difference():
    # Nemenyi's tabled 2.343 for three, times the root of 3 * 4 / (6 * 6).
    assert ranking.critical_difference(6, 3) == pytest.approx(2.343 / math.sqrt(3), abs=1e-3)


def test_rank_correlation():
    # One swap of neighbours among four: 1 - 6 * 2 / (4 * 15).
    assert ranking.rank_correlation(np.array([1, 2, 3, 4]), np.array([1, 3, 2, 4])) == pytest.approx(0.8)
    assert ranking.rank_correlation(np.array([1, 2]), np.array([3, 3])) is None


def test_the_noise_margin_adds_the_variance_of_seeds_and_of_rows():
    # Each mean has variance 1/3 on two degrees of freedom, so four together, where Student's t is 2.776.
    leads = np.array([[1.0, 2.0, 3.0]])

    margin = ranking.noise_margin(leads, np.array([[1, 2, np.nan, 3]]))

    assert margin == pytest.approx(2.776 * math.sqrt(2 / 3), abs=1e-3)
    assert ranking.noise_margin(leads[:, :1], leads[:, :1]) == math.inf
