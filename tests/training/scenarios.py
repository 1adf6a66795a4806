"""Run as a rank by test_ranks.py: `scenarios.py ENGINE FOLDER`. Each scenario's result goes to a file for each rank."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from encoders import build_encoder
from fieldwise import Statistics
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.shards.table import Shards
from training.data.batches import Epoch
from training.data.padding import Batch
from training.data.readers import load_reader
from training.engines import start_engine
from training.evaluation.accumulator import ScoredRows
from training.evaluation.binary_metrics import BinaryAccumulator
from training.loop.fit import Trainer
from training.loop.learner import Learner
from training.loop.optimizer import MOMENTUM, SQUARES_DECAY
from training.model.click_model import ClickModel

READERS = ("arrow", "petastorm")
SMALL = {"backbone": {"name": "dnn", "hidden": [8]}, "dim": 4}


def weights_of(model):
    return torch.cat([tensor.flatten().double().nan_to_num() for tensor in model.state_dict().values()]).tolist()


def clipped_gradient(learner):
    """After one step, the optimiser's state tells it: for the id table, only its size."""
    state = learner.state()
    dense = [mean.flatten() / (1 - MOMENTUM) for name, mean in state.items() if name.endswith("/exp_avg")]
    return torch.cat([*dense, (state["table/squares"] / (1 - SQUARES_DECAY)).sqrt().flatten()]).tolist()


def gradients(engine, folder):
    """The ranks' shares of 60 rows differ, some are empty, and the clip binds. One vocabulary is large."""
    shards = Shards.open(folder / "hashed")
    packed = next(Epoch.plan(shards, "train", 101, 0, 1, None).batches(load_reader("arrow")))[:60]
    found = {}
    for encoder in ("deer", "dae", "daes_gate"):
        torch.manual_seed(engine.rank * (encoder == "deer"))  # the engine must bring the ranks' weights together
        model = ClickModel(shards.statistics, ModelSettings.model_validate(SMALL | {"encoder": encoder}))
        learner = Learner(model, TrainSettings(clip=0.01), engine, shards.layout, rank_rows=60)
        share = np.split(packed, [20, *[60] * (engine.size - 2)])[engine.rank] if engine.size > 1 else packed
        learner.step(torch.from_numpy(share), total_weight=60)
        found[encoder] = clipped_gradient(learner)
    return found


def exchanges(engine, folder):
    """All that the ranks exchange in two steps, in bytes from this rank."""
    shards, found = Shards.open(folder / "hashed"), []
    learner = Learner(
        ClickModel(shards.statistics, ModelSettings.model_validate(SMALL)), TrainSettings(), engine, shards.layout, 60
    )
    packed = torch.from_numpy(next(Epoch.plan(shards, "train", 60, 0, 1, None).batches(load_reader("arrow"))))

    def noted(method):
        def call(name, sent, *rest):
            found.append([name, sent.nbytes])
            return method(name, sent, *rest)

        return call

    spies = {"start_sum": noted(engine.start_sum), "start_gather": noted(engine.start_gather), "gather": None}
    with mock.patch.multiple(engine, **spies):
        learner.step(packed, 100)
        learner.step(packed[: 1 + engine.rank], 100)
    dense = sum(weight.numel() for weight in learner.model.parameters() if weight.requires_grad)
    return {"sent": found, "dense_weights": dense, "id_counts": learner.model.id_counts}


def training(engine, folder):
    found = {}
    for reader in READERS:
        trainer = Trainer(
            Shards.open(folder / "shards"), TrainSettings(epochs=2, batch_size=100), engine, load_reader(reader)
        )
        trained = trainer.fit(ModelSettings.model_validate(SMALL))
        found[reader] = {"weights": weights_of(trained.model), "metrics": trained.evaluation.to_document()}
    return found


def uneven_row_groups(engine, folder):
    """Every value that reaches the model in a row that counts, by reader and mode, and the size of every batch."""
    found, shards = {}, Shards.open(folder / "uneven")
    for reader in READERS:
        found[reader] = seen = {"train": [], "eval": [], "sizes": []}
        loaded = []

        def load(batch, words, load=Batch.load, loaded=loaded):
            loaded.append(batch)
            load(batch, words)

        def record(module, arguments, seen=seen, loaded=loaded):
            if isinstance(module, ClickModel):
                inputs = arguments[0]["inputs"]
                seen["sizes"].append(len(inputs))
                seen["train" if module.training else "eval"] += inputs[loaded[-1].is_real].flatten().tolist()

        with torch.nn.modules.module.register_module_forward_pre_hook(record), mock.patch.object(Batch, "load", load):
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


def as_scored(logits, labels, weights=None, slice_ids=None, groups=None):
    weights = np.ones(len(labels)) if weights is None else weights
    slice_ids = np.empty((len(labels), 0)) if slice_ids is None else slice_ids
    columns = (torch.from_numpy(np.asarray(column)) for column in (logits, labels, weights, slice_ids))
    return ScoredRows(*columns, None if groups is None else torch.from_numpy(groups.view(np.int64)))


def metrics(engine, folder):
    split_auc = BinaryAccumulator({}, grouped=False)
    probabilities = np.array([[0.1, 0.2], [0.8, 0.9], [], []][engine.rank])
    split_auc.add(as_scored(np.log(probabilities / (1 - probabilities)), np.arange(len(probabilities))))
    detailed = BinaryAccumulator({"site": ["a", "b", "c"]}, grouped=True)
    for part in np.array_split(np.array_split(np.arange(3000), engine.size)[engine.rank], 7):
        detailed.add(as_scored(*(column[part] for column in metric_rows())))
    return {"split_auc": split_auc.result(engine).auc, "detailed": detailed.result(engine).to_document()}


def run_all(engine, folder):
    scenarios = (gradients, exchanges, training, uneven_row_groups, running_quantiles, metrics)
    return {scenario.__name__: scenario(engine, folder) for scenario in scenarios}


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    engine = start_engine(TrainSettings(engine=name, device="cpu"))
    (folder / f"{name}-{engine.size}-{engine.rank}.json").write_text(json.dumps(run_all(engine, folder)))
    engine.close()
