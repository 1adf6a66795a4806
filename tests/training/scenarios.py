"""Run as a rank by test_ranks.py: `scenarios.py ENGINE FOLDER`. Each scenario's result goes to a file for each rank."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from encoders import build_encoder
from fieldwise import Statistics
from fieldwise.settings import ModelSettings, TrainSettings
from fieldwise.shards import Shards
from training.batches import Pass
from training.engines import start_engine
from training.id_table import SQUARES_DECAY
from training.learner import Learner
from training.loop import Trainer
from training.metrics import Metrics
from training.model import ClickModel
from training.readers import load_reader
from training.transfer import Batch

READERS = ("arrow", "petastorm")
SMALL = {"backbone": {"name": "dnn", "hidden": [8]}, "dim": 4}


def weights_of(model):
    return torch.cat([tensor.flatten().double().nan_to_num() for tensor in model.state_dict().values()]).tolist()


def gradients(engine, folder):
    """101 rows, so that the ranks' shares differ, and a clip that binds."""
    shards = Shards.open(folder / "shards")
    packed = next(Pass.plan(shards, "train", 101, 0, 1, None).batches(load_reader("arrow")))[:100]
    found = {}
    for encoder in ("deer", "dae", "daes_gate"):
        torch.manual_seed(engine.rank * (encoder == "deer"))  # the engine must bring the ranks' weights together
        model = ClickModel(shards.statistics, ModelSettings.model_validate(SMALL | {"encoder": encoder}))
        learner = Learner(model, TrainSettings(clip=0.01), engine)
        own = np.split(packed, [30, *[100] * (engine.size - 2)])[engine.rank] if engine.size > 1 else packed
        learner.step(Batch.unpack(torch.from_numpy(own), shards.layout), total_weight=100)
        # After one step, the squares that the id table keeps tell the size of its gradient.
        table_gradient = (learner.state()["table/squares"] / (1 - SQUARES_DECAY)).sqrt()
        dense = [parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad]
        found[encoder] = torch.cat([*dense, table_gradient.flatten()]).tolist()
    return found


def training(engine, folder):
    found = {}
    for reader in READERS:
        trainer = Trainer(
            Shards.open(folder / "shards"), TrainSettings(epochs=2, batch_size=100), engine, load_reader(reader)
        )
        trained = trainer.fit(ModelSettings.model_validate(SMALL))
        found[reader] = {"weights": weights_of(trained.model), "metrics": trained.metrics}
    return found


def uneven_row_groups(engine, folder):
    """Every value that reaches the model, by reader and mode."""
    found, shards = {}, Shards.open(folder / "uneven")
    for reader in READERS:
        found[reader] = seen = {"train": [], "eval": []}

        def record(module, arguments, seen=seen):
            if isinstance(module, ClickModel):
                seen["train" if module.training else "eval"] += arguments[0].flatten().tolist()

        with torch.nn.modules.module.register_module_forward_pre_hook(record):
            trainer = Trainer(shards, TrainSettings(epochs=1, batch_size=3), engine, load_reader(reader))
            trainer.fit(ModelSettings.model_validate(SMALL))
    return found


def running_quantiles(engine, folder):
    stats, found = Statistics.fit({"x": np.linspace(0, 101, 500)}, numeric=["x"]), {}
    for name in ("dae", "daes_gate", "daes_tran"):
        encoder = build_encoder(name, stats, 2, scaling="raw")
        encoder.gather = engine.gather
        encoder(torch.from_numpy(stats.transform({"x": np.linspace(0, 1, 20) + 100 * (engine.rank % 2)})))
        found[name] = encoder.quantiles[0].tolist()
    return found


def metric_rows():
    """Sorted by group, with one group so large that it spans ranks."""
    random, rows = np.random.default_rng(0), 3000
    logits = random.normal(size=rows).astype("f4")
    groups = np.sort(np.where(random.random(rows) < 0.4, 50, random.integers(0, 100, rows))).astype(np.uint64)
    labels = (random.random(rows) < 1 / (1 + np.exp(1 - logits))).astype("f4")
    return logits, labels, random.random(rows).astype("f4"), random.integers(0, 3, (rows, 1)), groups


def metrics(engine, folder):
    split_auc = Metrics({}, grouped=False)
    probabilities = np.array([[0.1, 0.2], [0.8, 0.9], [], []][engine.rank])
    rows = len(probabilities)
    split_auc.add(
        np.log(probabilities / (1 - probabilities)), np.arange(rows), np.ones(rows), np.empty((rows, 0)), None
    )
    detailed = Metrics({"site": ["a", "b", "c"]}, grouped=True)
    for part in np.array_split(np.array_split(np.arange(3000), engine.size)[engine.rank], 7):
        detailed.add(*(column[part] for column in metric_rows()))
    return {"split_auc": split_auc.result(engine)["auc"], "detailed": detailed.result(engine)}


def run_all(engine, folder):
    scenarios = (gradients, training, uneven_row_groups, running_quantiles, metrics)
    return {scenario.__name__: scenario(engine, folder) for scenario in scenarios}


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    engine = start_engine(TrainSettings(engine=name, device="cpu"))
    (folder / f"{name}-{engine.size}-{engine.rank}.json").write_text(json.dumps(run_all(engine, folder)))
    engine.close()
