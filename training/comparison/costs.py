"""What each encoder costs in parameters, in training time and in scoring time."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import torch

from fieldwise.audit.probes import typical_rows
from fieldwise.errors import as_fieldwise_error
from fieldwise.serving.bundle import GRAPH, Bundle
from fieldwise.serving.scorer import Scorer
from fieldwise.store import layout
from fieldwise.store.manifests import Manifest, write_manifest
from fieldwise.store.records import Record
from fieldwise.store.stages import Stage
from training.data.batches import Epoch
from training.data.readers import load_reader
from training.engines import start_engine
from training.export.graph import build_graph
from training.loop.fit import Trainer
from training.loop.watchdog import Watchdog
from training.runs import Run

ROUNDS = 3
WARM_UP_CALLS = 2
TIMED_CALLS = 7


class Cost(Record):
    parameters: int  # of the encoder alone
    train_ms: float  # one step on a batch that is already in memory
    inference_ms: float  # one call of `Scorer.predict` on one thread, as a service would make it


class Timings(Manifest):
    """The manifest of the costs of some models. Each model's label is in one of the two mappings."""

    costs: dict[str, Cost]
    errors: dict[str, str]


def cost_stage(runs: Mapping[str, Run], rows: int) -> Stage:
    output = next(iter(runs.values())).output
    model_keys = {label: run.stage().key for label, run in runs.items()}
    return Stage(output, layout.COSTS, model_keys, rows)


def measure_costs(runs: Mapping[str, Run], rows: int) -> None:
    """Time each run's model, scoring `rows` rows at once, and store the medians.

    The models are timed one at a time, and each round takes them in a new random order, so that noise favours none.
    """
    rounds: dict[str, list[Cost]] = defaultdict(list)
    errors: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        graph_files = {label: Path(scratch, str(index)) for index, label in enumerate(runs)}
        for _ in range(ROUNDS):
            for label in random.sample(list(runs), len(runs)):
                if label in errors:
                    continue
                try:
                    with Watchdog(runs[label].train.stall_seconds):
                        rounds[label].append(_measure_once(runs[label], rows, graph_files[label]))
                except Exception as error:
                    errors[label] = str(as_fieldwise_error(error, "Timing failed."))
    costs = {label: _median_cost(measured) for label, measured in rounds.items() if label not in errors}
    with cost_stage(runs, rows).attempt() as folder:
        write_manifest(folder, Timings(costs=costs, errors=errors))


def _median_cost(rounds: Sequence[Cost]) -> Cost:
    return Cost(
        parameters=rounds[0].parameters,
        train_ms=median(cost.train_ms for cost in rounds),
        inference_ms=median(cost.inference_ms for cost in rounds),
    )


def _measure_once(run: Run, rows: int, graph_file: Path) -> Cost:
    """Build the model anew, because all models together might not fit in memory. Its graph is exported only once."""
    stats = run.shards.statistics
    settings = run.train.model_copy(update={"compile": False})
    trainer = Trainer(run.shards, settings, start_engine(settings), load_reader("arrow"), tasks=run.tasks)
    learner = trainer.build_learner(run.model)
    if not graph_file.exists():
        graph_file.write_bytes(build_graph(learner.model, stats))
    scorer = Scorer(Bundle("", {GRAPH: graph_file.read_bytes(), **stats.to_files()}), threads=1)

    epoch = Epoch.plan(run.shards, "train", trainer.batch_size, rank=0, ranks=1, seed=None)
    batch = torch.tensor(next(epoch.batches(trainer.reader)), device=trainer.engine.device)

    def step() -> None:
        learner.step(batch, len(batch))
        learner.take_loss()  # waits until a GPU has finished the step

    encoder = learner.model.encoder
    return Cost(
        parameters=0 if encoder is None else sum(weight.numel() for weight in encoder.parameters()),
        train_ms=_median_milliseconds(step),
        inference_ms=_median_milliseconds(partial(scorer.predict, typical_rows(stats, rows))),
    )


def _median_milliseconds(call: Callable[[], object]) -> float:
    seconds = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds[WARM_UP_CALLS:])
