import pyarrow as pa
import pytest
import torch

from benchmarks.local_shards import write_local_shards
from fieldwise import InputError
from fieldwise.settings import ModelSettings, TrainSettings
from tests.training.scenarios import weights_of
from training.engines import choose_device, start_engine
from training.loop import Trainer
from training.readers import load_reader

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

    aucs = [line["valid_auc"] for line in trained.history]
    assert len(aucs) < 100
    assert trained.metrics["valid"]["auc"] == aucs[-3] == max(aucs)


def test_a_plateau_lowers_the_learning_rate_only_after_it_has_begun(small_shards):
    settings = {"epochs": 100, "patience": 3, "learning_rate": 0.03, "average": 0}
    steady, frozen = (
        [line["valid_auc"] for line in fit(small_shards, plateau_factor=f, **settings).history] for f in (1, 1e-9)
    )

    assert steady[: len(frozen) - 2] == frozen[:-2]
    assert frozen[-2:] == pytest.approx([frozen[-3]] * 2, abs=1e-5)


@pytest.mark.parametrize("encoder", ["knots", "daes_gate", "narydis"])
def test_a_run_resumed_from_its_checkpoint_equals_an_undisturbed_one(small_shards, tmp_path, encoder):
    model, checkpoint = MODEL | {"encoder": encoder}, str(tmp_path / "checkpoint.npz")
    fit(small_shards, model, checkpoint, epochs=1)

    resumed, undisturbed = fit(small_shards, model, checkpoint), fit(small_shards, model)

    assert resumed.history == undisturbed.history
    assert weights_of(resumed.model) == weights_of(undisturbed.model)


def test_a_truncated_checkpoint_is_named(small_shards, tmp_path):
    checkpoint = tmp_path / "checkpoint.npz"
    fit(small_shards, checkpoint=str(checkpoint), epochs=1)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])

    with pytest.raises(InputError, match=r"checkpoint\.npz is damaged"):
        fit(small_shards, checkpoint=str(checkpoint))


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


def test_more_ranks_than_gpus_is_a_config_error():
    with pytest.raises(InputError, match=r"`train\.workers`"):
        choose_device("cuda", 0, torch.cuda.device_count() + 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_is_used_when_there_is_one_and_learns_as_a_cpu_does(small_shards):
    model = {"backbone": {"name": "dnn", "hidden": [16]}}
    on_gpu, on_cpu = fit(small_shards, model, device="auto"), fit(small_shards, model)

    assert on_gpu.model.prior.is_cuda
    assert on_gpu.metrics["test"] == pytest.approx(on_cpu.metrics["test"], abs=2e-3)


def test_a_tiny_table_without_test_rows_trains(tmp_path):
    splits = dict.fromkeys(("train", "valid"), pa.table({"x": [1, 2, 3], "y": [0, 0, 1]}))

    metrics = fit(write_local_shards(str(tmp_path), splits, "y", ["x"]), model={}).metrics

    assert (metrics["valid"]["rows"], metrics["test"]["rows"], metrics["test"]["auc"]) == (3, 0, None)
