"""Validating, stopping and resuming by steps."""

import itertools
import logging
import re
from types import SimpleNamespace

import pytest

from fieldwise import InputError
from fieldwise.config.settings import TrainSettings, validated
from fieldwise.data.tasks import BinaryTask
from tests.training.scenarios import weights_of
from tests.training.test_loop import fit
from training.loop.learner import Learner
from training.loop.progress import Progress
from training.loop.schedule import Schedule, epochs_without_gain
from training.manifest import Validation

EPOCH_STEPS = 19  # of `small_shards`, in batches of 128


def test_a_run_validates_stops_and_keeps_its_best_weights_within_an_epoch(small_shards):
    trained = fit(small_shards, epochs=100, validate_steps=4, patience_steps=7, learning_rate=0.03)

    steps = [round(validation.epoch * EPOCH_STEPS) for validation in trained.history]
    aucs = [validation.valid_value for validation in trained.history]
    best = steps[aucs.index(max(aucs))]
    assert steps[:7] == [4, 8, 12, 16, 19, 23, 27]
    assert steps[-2] < best + 7 <= steps[-1]
    assert best % EPOCH_STEPS
    assert trained.evaluation.valid.auc == max(aucs)


def test_validating_more_often_changes_neither_the_weights_nor_the_epochs_loss(small_shards):
    model = {"backbone": {"name": "dnn", "hidden": [16]}, "dim": 4}

    (once,), often = (fit(small_shards, model, epochs=1, validate_steps=steps).history for steps in (None, 10))

    assert often[-1].valid_loss == pytest.approx(once.valid_loss, abs=1e-6)
    mean = (10 * often[0].train_loss + 9 * often[1].train_loss) / EPOCH_STEPS
    assert mean == pytest.approx(once.train_loss, abs=1e-6)


@pytest.fixture
def killed(small_shards, tmp_path, monkeypatch):
    """The checkpoint of a run that was stopped at a given step."""
    monkeypatch.setattr("training.loop.checkpoint.TRAIN_TO_SAVE_TIME_RATIO", 0)
    step, checkpoint = Learner.step, str(tmp_path / "checkpoint.safetensors")

    def run(at, **settings):
        def step_or_stop(learner, *arguments):
            if learner.steps == at:
                raise KeyboardInterrupt
            step(learner, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Learner, "step", step_or_stop)
            with pytest.raises(KeyboardInterrupt):
                fit(small_shards, checkpoint=checkpoint, **settings)
        return checkpoint

    return run


@pytest.mark.parametrize("at", [6, 8, 30])
def test_a_run_stopped_between_validations_resumes_to_the_same_weights(small_shards, killed, at):
    settings = {"epochs": 2, "validate_steps": 5, "checkpoint_steps": 7}

    resumed, undisturbed = (
        fit(small_shards, checkpoint=killed(at, **settings), **settings),
        fit(small_shards, **settings),
    )

    assert resumed.speed.rows < undisturbed.speed.rows
    assert resumed.history == undisturbed.history
    assert weights_of(resumed.model) == weights_of(undisturbed.model)


def test_a_run_that_resumes_with_another_batch_size_goes_on_from_the_same_share_of_the_epoch(small_shards, killed):
    checkpoint = killed(11, epochs=1, checkpoint_steps=10)

    resumed = fit(small_shards, checkpoint=checkpoint, epochs=1, batch_size=32)

    assert resumed.speed.rows / small_shards.rows["train"] == pytest.approx(9 / EPOCH_STEPS, abs=0.02)


def test_validations_within_an_epoch_read_a_sample_and_the_final_metrics_all_rows(small_shards, monkeypatch):
    monkeypatch.setattr("training.loop.schedule.MIN_INFORMATIVE_ROWS", 1)

    trained = fit(small_shards, epochs=1, validate_steps=4)

    assert len(small_shards.row_groups("valid")) == 2
    assert trained.evaluation.valid.rows == small_shards.rows["valid"]
    assert trained.evaluation.valid.auc not in [validation.valid_value for validation in trained.history]


@pytest.mark.parametrize(
    ("rows", "batch_size", "expected"),
    [
        (10_000_000, 4000, (2500, 5000)),  # once an epoch
        (200_000, 32, (6250, 18_750)),  # many steps, but few rows
        (10**9, 4000, (12_500, 125_000)),
        (10**9, 250_000, (2000, 6000)),
    ],
)
def test_only_a_long_epoch_is_validated_on_the_way(rows, batch_size, expected):
    schedule = Schedule.choose(TrainSettings(), rows, batch_size)

    assert (schedule.validate_steps, schedule.patience_steps) == expected


def test_a_given_patience_still_counts_epochs_and_excludes_one_in_steps():
    assert Schedule.choose(TrainSettings(patience=2), 10**9, 4000).patience_steps == 500_000
    with pytest.raises(InputError, match="either `patience`"):
        validated(TrainSettings, {"patience": 2, "patience_steps": 100})


@pytest.mark.parametrize(("positive_rate", "stride"), [(0.05, 10), (0.0004, 2), (0.9996, 2), (0.00001, 1)])
def test_the_validation_sample_is_cheap_but_holds_enough_of_the_rarer_label(positive_rate, stride):
    share = BinaryTask("y").informative_share(positive_rate)

    assert Schedule.choose(TrainSettings(), 10**9, 4000).valid_stride(10**9, 125_000_000, share) == stride


def test_a_plateau_is_a_whole_epoch_without_a_gain():
    aucs = {0.5: 0.7, 1: 0.6, 1.5: 0.65, 2: 0.66, 2.5: 0.8, 3: 0.7, 3.5: 0.7}
    history = [Validation(epoch=epoch, train_loss=1, valid_value=auc, valid_loss=1) for epoch, auc in aucs.items()]

    assert [epochs_without_gain(history[:end]) for end in range(8)] == [0, 0, 0, 0, 1, 1, 1, 1]


def test_a_log_gets_rows_a_second_and_the_time_left(monkeypatch):
    seconds, lines = itertools.count(step=20), []
    monkeypatch.setattr("training.loop.progress.time", SimpleNamespace(perf_counter=lambda: next(seconds)))
    monkeypatch.setattr(logging.getLogger("training.loop.progress"), "info", lines.append)

    with Progress("Epoch 1", total_rows=1_000_000, done_rows=100_000) as progress:
        for _ in range(3):
            progress.advance(50_000, waited=0)

    assert lines == ["Epoch 1: 20%, 2,500 rows a second, 0:05:20 left"]


def test_the_log_states_the_device_the_precision_and_the_compilation(small_shards, monkeypatch):
    lines = []
    monkeypatch.setattr(
        logging.getLogger("training.loop.fit"), "info", lambda text, *values: lines.append(text % values)
    )

    fit(small_shards, epochs=1, precision="bfloat16")

    assert lines[0].startswith("Training on 1 x cpu, bfloat16, not compiled; 127 rows a rank")
    assert re.search(r"[\d,]+ rows a second", lines[1])
