"""Rows a second of two one-thread CPU ranks against one, for both engines: the default model on synthetic shards."""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from benchmarks.timing import print_lines, size_arguments
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.shards.table import Shards
from jobs.launch.local import run_ranks
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop.fit import Trainer

ENGINES = ("ddp", "horovod")
BATCH = 4096  # the default of any large table
EPOCHS = 2  # the first warms up


def run_rank(engine_name: str, folder: str) -> None:
    train = TrainSettings(engine=engine_name, device="cpu", batch_size=BATCH)
    engine = start_engine(train)
    trainer = Trainer(Shards.open(folder), train, engine, load_reader(train.reader))
    learner = trainer.build_learner(ModelSettings())
    for epoch in range(1, EPOCHS + 1):
        (stretch,) = trainer.train_epoch(learner, epoch)
    if engine.rank == 0:
        found = {"rate": stretch.speed.throughput().rows_per_second, "loss": stretch.loss}
        Path(folder, "result.json").write_text(json.dumps(found))
    engine.close()


def launch(engine: str, ranks: int, folder: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.ranks", "--as-rank", engine, folder]
    if any(run_ranks(command, engine, ranks)):
        raise SystemExit(f"{ranks} ranks of {engine} failed.")
    return json.loads(Path(folder, "result.json").read_text())


def main() -> None:
    parser = size_arguments(__doc__, rows=15 * BATCH, fields=512, rounds=5)
    parser.add_argument("--categorical", type=int, default=8)
    parser.add_argument("--as-rank", nargs=2, metavar=("ENGINE", "SHARDS"))
    arguments = parser.parse_args()
    if arguments.as_rank:
        run_rank(*arguments.as_rank)
        return

    os.environ["OMP_NUM_THREADS"] = "1"
    rows = click_log(arguments.rows, arguments.fields, arguments.categorical)
    # One rank exchanges nothing, whatever its engine.
    results = {setup: [] for setup in [("ddp", 1), *((engine, 2) for engine in ENGINES)]}
    with tempfile.TemporaryDirectory() as folder:
        write_local_shards(folder, {"train": rows, "valid": rows[:1000]}, "clicked", ["n*"], ["c[0-9]*"])
        for _ in range(arguments.rounds):
            for setup, found in results.items():
                found.append(launch(*setup, folder))

    alone, lines = results["ddp", 1], []
    for (engine, ranks), found in results.items():
        assert abs(found[0]["loss"] / alone[0]["loss"] - 1) < 0.01  # other batches and other dropout
        rates = [result["rate"] for result in found]
        ratio = median(rates) / median(result["rate"] for result in alone)
        spread = f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
        lines.append([f"{ranks} x `{engine}`", spread, f"{ratio:.2f}x"])
    title = f"{arguments.rows:,} rows by {arguments.fields} numeric and {arguments.categorical} categorical fields"
    print_lines(title, ["Ranks", "Rows a second, median (range)", "Against one"], lines)


if __name__ == "__main__":
    main()
