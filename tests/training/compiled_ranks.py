"""Run as a rank by test_compiled_ranks.py: `compiled_ranks.py ENGINE FOLDER first|resumed`."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch._dynamo.utils import counters

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.shards.table import Shards, first_rows
from tests.training.scenarios import weights_of
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop import checkpoint
from training.loop.fit import Trainer
from training.loop.learner import Learner

BATCH, KILLED_AT = 101, 17
SETTINGS = {"epochs": 2, "batch_size": BATCH, "checkpoint_steps": 4, "device": "cpu"}


def model(dropout):
    return ModelSettings.model_validate({"backbone": {"name": "dnn", "hidden": [8], "dropout": dropout}, "dim": 4})


def trainer(folder, engine, compile):
    settings = TrainSettings(**SETTINGS, compile=compile)
    return Trainer(Shards.open(folder / "shards"), settings, engine, load_reader("arrow"))


def gradient(folder, engine, compile):
    """Of the second step, so that the first one's update is part of it."""
    training = trainer(folder, engine, compile)
    learner = training.build_learner(model(dropout=0))
    for words in torch.tensor(first_rows(training.shards, "train", 2 * BATCH)).split(BATCH):
        learner.step(words.tensor_split(engine.size)[engine.rank], total_weight=BATCH)
    learner.synchronize()
    return {"dense": learner.gradient.tolist(), "table": learner.state()["table/squares"].sqrt().flatten().tolist()}


def kill_rank_one_on_the_way(engine):
    step = Learner.step

    def step_or_die(learner, *arguments):
        if engine.rank == 1 and learner.steps == KILLED_AT:
            os.kill(os.getpid(), signal.SIGKILL)
        step(learner, *arguments)

    Learner.step = step_or_die


if __name__ == "__main__":
    name, folder, part = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    engine = start_engine(TrainSettings(engine=name, device="cpu"))
    result, saved = folder / f"{name}-{part}-{engine.rank}.json", str(folder / f"{name}.safetensors")
    checkpoint.TRAIN_TO_SAVE_TIME_RATIO = 0
    trained = trainer(folder, engine, True).fit(model(0.2), saved if part == "resumed" else None)
    found = {"weights": weights_of(trained.model), "rows": trained.speed.rows}
    found["graphs"] = counters["stats"]["unique_graphs"]
    if part == "first":
        result.write_text(json.dumps(found | {"gradient": gradient(folder, engine, True)}))
        kill_rank_one_on_the_way(engine)
        trainer(folder, engine, True).fit(model(0.2), saved)
    result.write_text(json.dumps(found))
    engine.close()
