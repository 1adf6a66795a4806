"""The limits of the gates after training, on figures worked out by hand."""

import os
import sys
from dataclasses import replace

import pytest

from expectations.model_gates import judge_calibration, judge_candidate, judge_skill
from fieldwise.config.settings import GateSettings
from fieldwise.data.tasks import Metrics
from fieldwise.gates.head_to_head import Comparison
from fieldwise.gates.paired import Difference, PairedMetrics
from fieldwise.gates.shortfall import shortfall_after
from fieldwise.shards.files import ShardFile
from fieldwise.shards.layout import RowLayout
from fieldwise.shards.table import Shards
from fieldwise.store.releases import Release

CURRENT = Release("bundle", "id", "model", "report", valid_auc=0.75, number=1)
ROWS = 100_000


def shards_with(train_rate=0.1, keep_negatives=1.0):
    rates = {"train": train_rate, "valid": 0.1}
    files = [ShardFile("part", split, 0, ROWS, rate * ROWS, []) for split, rate in rates.items()]
    return Shards("table", "id", "id", RowLayout(()), keep_negatives, {}, files)


def metrics_with(auc):
    return PairedMetrics(rows=ROWS, auc=auc, logloss=0.3, normalized_entropy=0.9, predicted_over_observed=1.0)


def comparison(auc, error, current_auc=0.75):
    """The candidate's AUC is higher by `auc`, with the standard error `error`."""
    differences = {"auc": Difference(auc, error**2), "logloss": Difference(0.0, 1e-6)}
    return Comparison(
        candidate=metrics_with(current_auc + auc),
        current=metrics_with(current_auc),
        differences=differences,
        lost_fields=[],
    )


@pytest.mark.parametrize(
    ("auc", "logloss", "shards", "passed"),
    [
        (0.6, 0.32, shards_with(), True),  # the mean's log loss is 0.3251
        (0.6, 0.33, shards_with(), False),
        (0.48, 0.32, shards_with(), False),
        (0.503, 0.32, shards_with(), False),  # chance reaches 0.506
        (0.6, 0.33, shards_with(train_rate=0.15), True),  # that mean's is 0.3360
        (0.6, 0.33, shards_with(train_rate=0.5, keep_negatives=1 / 9), False),
        (0.6, 2.0, shards_with(train_rate=0.999999), False),
    ],
)
def test_a_model_must_beat_the_mean(tmp_path, auc, logloss, shards, passed):
    metrics = Metrics(rows=ROWS, auc=auc, logloss=logloss)

    assert judge_skill(metrics, shards, 1.75, str(tmp_path)).passed == passed


@pytest.mark.parametrize(("ratio", "passed"), [(0.29, False), (0.6, True), (1.5, True), (2.0, False)])
def test_calibration_leaves_room_for_ordinary_shifts(tmp_path, ratio, passed):
    metrics = Metrics(rows=ROWS, predicted_over_observed=ratio)

    assert judge_calibration(metrics, shards_with(), 1.75, str(tmp_path)).passed == passed


@pytest.mark.parametrize(
    ("error", "limit", "passed"), [(0.01, None, True), (0.001, None, False), (0.01, 0.002, False), (0.001, 0.01, True)]
)
def test_a_loss_counts_beyond_its_interval_or_the_users_limit(tmp_path, error, limit, passed):
    verdict = judge_candidate(comparison(-0.005, error), CURRENT, GateSettings(max_auc_drop=limit), str(tmp_path))

    assert verdict.passed == passed


def test_small_losses_add_up_until_a_gain_makes_up_for_them(tmp_path):
    loss = comparison(-0.004, 0.0025)
    current = CURRENT
    verdicts = []
    for night in range(3):
        verdicts.append(judge_candidate(loss, current, GateSettings(), str(tmp_path / str(night))))
        current = replace(current, shortfall=shortfall_after(loss, current, GateSettings()), number=night + 2)

    assert [verdict.passed for verdict in verdicts] == [True, True, False]
    assert "since release 1, the losses in AUC add up to 0.0120" in verdicts[-1].causes["(promotion)"]
    assert shortfall_after(comparison(0.013, 0.0025), current, GateSettings()) == {}


def test_a_loss_that_a_wider_limit_once_allowed_stops_no_later_model(tmp_path):
    allowed = shortfall_after(comparison(-0.03, 0.002), CURRENT, GateSettings(max_auc_drop=0.05))
    current = replace(CURRENT, shortfall=allowed, number=2)

    assert current.shortfall["auc"].value == 0.03
    assert judge_candidate(comparison(-0.001, 0.002), current, GateSettings(), str(tmp_path)).passed


def test_beating_a_model_that_now_ranks_backwards_is_no_gain(tmp_path):
    inverted = comparison(0.5, 0.01, current_auc=0.25)

    assert (
        "label is inverted" in judge_candidate(inverted, CURRENT, GateSettings(), str(tmp_path)).causes["(promotion)"]
    )


def test_a_checkpoint_leaves_the_process_as_it_was(tmp_path):
    before = (list(sys.path), dict(os.environ))

    judge_calibration(Metrics(rows=ROWS, predicted_over_observed=1.0), shards_with(), 1.75, str(tmp_path))

    assert (sys.path, os.environ) == before
    assert sys.modules.get("pyspark.sql.connect", "not imported") is not None
