from types import SimpleNamespace

import pyarrow as pa
import pytest
from torch.nn.utils import parameters_to_vector

from benchmarks.local_shards import write_local_shards
from fieldwise import InputError
from fieldwise.config.settings import ModelSettings, TrainSettings
from tests.training.scenarios import weights_of
from training.data.readers import load_reader
from training.data.transfer import to_device
from training.engines import start_engine
from training.loop.fit import Prepared, Trainer
from training.loop.learner import Learner

MODEL = {"backbone": {"name": "dnn", "hidden": [16], "dropout": 0.2}, "dim": 4}


def trainer(shards, **settings):
    train = TrainSettings(**{"epochs": 3, "batch_size": 128, "device": "cpu"} | settings)
    return Trainer(shards, train, start_engine(train), load_reader("arrow"))


def fit(shards, model=MODEL, checkpoint=None, **settings):
    return trainer(shards, **settings).fit(ModelSettings.model_validate(model), checkpoint)


def test_the_same_seed_gives_the_same_weights(small_shards):
    first, again, other = (weights_of(fit(small_shards, seed=seed).model) for seed in (0, 0, 1))

    assert first == again != other


def test_training_stops_early_and_keeps_the_best_epoch(small_shards):
    trained = fit(small_shards, epochs=100, patience=2, learning_rate=0.03)

    aucs = [validation.valid_value for validation in trained.history]
    assert len(aucs) < 100
    assert trained.evaluation.valid.auc == aucs[-3] == max(aucs)


def test_a_plateau_lowers_the_learning_rate_only_after_it_has_begun(small_shards):
    settings = {"epochs": 100, "patience": 3, "learning_rate": 0.03, "average": 0}
    steady, frozen = (
        [validation.valid_value for validation in fit(small_shards, plateau_factor=f, **settings).history]
        for f in (1, 1e-9)
    )

    assert steady[: len(frozen) - 2] == frozen[:-2]
    assert frozen[-2:] == pytest.approx([frozen[-3]] * 2, abs=1e-5)


@pytest.mark.parametrize("encoder", ["knots", "daes_gate", "narydis"])
def test_a_run_resumed_from_its_checkpoint_equals_an_undisturbed_one(small_shards, tmp_path, encoder):
    model, checkpoint = MODEL | {"encoder": encoder}, str(tmp_path / "checkpoint.safetensors")
    fit(small_shards, model, checkpoint, epochs=1)

    resumed, undisturbed = fit(small_shards, model, checkpoint), fit(small_shards, model)

    assert resumed.history == undisturbed.history
    assert weights_of(resumed.model) == weights_of(undisturbed.model)


def test_a_run_stopped_within_an_epoch_goes_on_from_that_step(small_shards, tmp_path, monkeypatch):
    monkeypatch.setattr("training.data.batches.WINDOW_BYTES", 16_000)  # three steps
    monkeypatch.setattr("training.loop.checkpoint.TRAIN_TO_SAVE_TIME_RATIO", 0)
    step, steps, checkpoint = Learner.step, [], str(tmp_path / "checkpoint.safetensors")

    def preempted(learner, *arguments):
        steps.append(learner.steps)
        if len(steps) == 30:
            raise KeyboardInterrupt
        return step(learner, *arguments)

    undisturbed = fit(small_shards, checkpoint_steps=4)
    monkeypatch.setattr(Learner, "step", preempted)
    with pytest.raises(KeyboardInterrupt):
        fit(small_shards, checkpoint=checkpoint, checkpoint_steps=4)
    resumed = fit(small_shards, checkpoint=checkpoint, checkpoint_steps=4)

    assert steps[30] == 19 + 8  # an epoch has 19 steps
    assert resumed.history == undisturbed.history
    assert weights_of(resumed.model) == weights_of(undisturbed.model)


def test_a_run_resumes_from_an_older_checkpoint_only_until_it_has_written_its_own(small_shards, tmp_path):
    older, checkpoint = str(tmp_path / "older.npz"), str(tmp_path / "checkpoint.safetensors")
    fit(small_shards, checkpoint=older, epochs=1)

    for epochs in (2, 3):
        training = trainer(small_shards, epochs=epochs)
        resumed = training.fit(ModelSettings.model_validate(MODEL), checkpoint, older_checkpoint=older)

        assert (len(resumed.history), resumed.speed.rows) == (epochs, small_shards.rows["train"])


def test_a_truncated_checkpoint_is_named_and_training_starts_anew(small_shards, tmp_path, caplog):
    checkpoint = tmp_path / "checkpoint.safetensors"
    fit(small_shards, checkpoint=str(checkpoint), epochs=1)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])

    again = fit(small_shards, checkpoint=str(checkpoint))

    assert "checkpoint.safetensors is damaged" in caplog.text
    assert weights_of(again.model) == weights_of(fit(small_shards).model)


def test_divergence_is_an_error_and_not_a_model(small_shards):
    with pytest.raises(InputError, match="diverged"):
        fit(small_shards, learning_rate=1e30)


@pytest.mark.parametrize(
    ("valid", "message"), [([0, 0], "all 2 valid rows have the same label"), (None, "valid is empty")]
)
def test_training_needs_both_labels_to_validate_on(tmp_path, valid, message):
    splits = {name: pa.table({"x": [1, 2], "y": y}) for name, y in (("train", [0, 1]), ("valid", valid)) if y}

    with pytest.raises(InputError, match=message):
        fit(write_local_shards(str(tmp_path), splits, "y", ["x"]))


def test_a_tiny_table_without_test_rows_trains(tmp_path):
    splits = dict.fromkeys(("train", "valid"), pa.table({"x": [1, 2, 3], "y": [0, 0, 1]}))

    metrics = fit(write_local_shards(str(tmp_path), splits, "y", ["x"]), model={}).evaluation

    assert (metrics.valid.rows, metrics.test.rows, metrics.test.auc) == (3, 0, None)


def test_bfloat16_training_learns_as_float32_does_and_is_evaluated_in_float32(small_shards):
    model = {"backbone": {"name": "deepfm", "hidden": [16]}, "dim": 4}

    narrow, wide = (fit(small_shards, model, precision=precision) for precision in ("bfloat16", "float32"))

    assert weights_of(narrow.model) != weights_of(wide.model)
    assert narrow.evaluation.test.to_document() == pytest.approx(wide.evaluation.test.to_document(), abs=3e-3)
    assert narrow.evaluation.test == trainer(small_shards).evaluator.evaluate(narrow.model, "test")


@pytest.mark.cuda
def test_horovod_trains_on_a_gpu_as_ddp_does(small_shards):
    horovod, ddp = (
        fit(small_shards, device="cuda", engine=engine, precision="float32") for engine in ("horovod", "ddp")
    )

    assert horovod.evaluation.test.to_document() == pytest.approx(ddp.evaluation.test.to_document(), abs=1e-3)


def test_the_time_that_a_reader_takes_is_reported_as_waiting(small_shards, monkeypatch):
    clock = [0.0]
    for module in ("data.waiting", "loop.progress"):
        monkeypatch.setattr(f"training.{module}.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(Learner, "step", lambda *_: clock.__setitem__(0, clock[0] + 3) or 0)

    def slow(batches, *arguments):
        for pair in to_device(batches, *arguments):
            clock[0] += 1
            yield pair

    monkeypatch.setattr("training.data.loader.to_device", slow)

    speed = fit(small_shards, batch_size=small_shards.rows["train"]).speed.throughput().to_document()

    assert speed == {"rows_per_second": small_shards.rows["train"] / 4, "data_wait_share": 0.25}


def test_a_model_that_is_trained_already_moves_less(small_shards):
    def distance(is_trained):
        settings, start = TrainSettings(epochs=1, batch_size=128, device="cpu"), []
        trainer = Trainer(small_shards, settings, start_engine(settings), load_reader("arrow"))

        def prepare(model):
            start.append(parameters_to_vector(model.parameters()).detach().clone())
            return Prepared(is_trained)

        trained = trainer.fit(ModelSettings.model_validate(MODEL), prepare=prepare)
        return (parameters_to_vector(trained.model.parameters()) - start[0]).norm()

    assert distance(True) < distance(False) / 6  # the lower rate alone would give a third
