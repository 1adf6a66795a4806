"""What each encoder costs. Models are timed alone, each round in a new random order, so that noise favours none."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from fieldwise.audit.probes import typical_rows
from fieldwise.errors import FieldwiseError
from fieldwise.serving.bundle import GRAPH, Bundle
from fieldwise.serving.scorer import Scorer
from fieldwise.store.stages import Stage, write_manifest
from training.data.batches import Pass
from training.data.readers import load_reader
from training.engines import start_engine
from training.export.graph import build_graph
from training.loop.fit import Trainer
from training.loop.watchdog import Watchdog
from training.runs import Run

FORMAT_VERSION = 1
ROUNDS = 3
WARM_CALLS, TIMED_CALLS = 2, 7


def cost_stage(runs: Mapping[str, Run], rows: int) -> Stage:
    keys = {label: run.stage().key for label, run in runs.items()}
    return Stage(next(iter(runs.values())).output, "costs", FORMAT_VERSION, keys, rows)


def measure_costs(runs: Mapping[str, Run], rows: int) -> None:
    """A training step on a batch in memory, and `Scorer.predict` for `rows` rows on one thread, as a service would."""
    timings: dict[str, list[dict[str, float]]] = defaultdict(list)
    errors: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(ROUNDS):
            for place, label in random.sample(list(enumerate(runs)), len(runs)):
                try:
                    if label not in errors:
                        with Watchdog(runs[label].train.stall_seconds):
                            timings[label].append(_time_once(runs[label], rows, Path(scratch, str(place))))
                except Exception as error:
                    errors[label] = str(FieldwiseError.of(error, "Timing failed."))
    costs = {
        label: {key: median(one[key] for one in own) for key in own[0]}
        for label, own in timings.items()
        if label not in errors
    }
    with cost_stage(runs, rows).attempt() as folder:
        write_manifest(folder, {"costs": costs, "errors": errors}, FORMAT_VERSION)


def _time_once(run: Run, rows: int, graph: Path) -> dict[str, Any]:
    """The model is built anew each time, because all of them together might not fit in memory."""
    shards, train = run.shards, run.train.model_copy(update={"compile": False})
    trainer = Trainer(shards, train, start_engine(train), load_reader("arrow"))
    learner, device, stats = trainer.start(run.model), trainer.engine.device, shards.statistics
    if not graph.exists():
        graph.write_bytes(build_graph(learner.model, stats))
    packed = next(Pass.plan(shards, "train", trainer.batch_size, 0, 1, None).batches(trainer.reader))
    words = torch.tensor(packed, device=device)

    def step() -> None:
        learner.step(words, len(words))
        learner.take_loss()  # waits for a GPU

    scorer = Scorer(Bundle("", {GRAPH: graph.read_bytes(), **stats.to_files()}), threads=1)
    encoder = learner.model.encoder
    return {
        "parameters": 0 if encoder is None else sum(weight.numel() for weight in encoder.parameters()),
        "train_ms": _milliseconds(step),
        "inference_ms": _milliseconds(partial(scorer.predict, typical_rows(stats, rows))),
    }


def _milliseconds(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(WARM_CALLS + TIMED_CALLS):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds[WARM_CALLS:])
