"""How the learning rate should follow a batch that grows with the GPUs, by validation AUC. Test rows are never read.

One rank computes the same gradient as many, so a CPU can tell. The real tables are too small for batches of several
GPUs, so there the batch grows from their own default. FIELDWISE_DATA names their folder.
"""

import argparse
import tempfile

import pyarrow.compute as pc

from benchmarks.local_shards import write_local_shards
from benchmarks.real_data import DATASETS
from benchmarks.synthetic import click_log
from benchmarks.timing import print_lines
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.shards.table import Shards
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop.fit import Trainer
from training.loop.recipe import choose_batch_size

RULES = {"Same rate": 0.0, "Square root": 0.5, "In proportion": 1.0}  # the power of the growth that scales the rate
SYNTHETIC_ROWS, SYNTHETIC_EPOCHS = 3_276_800, 2  # 100 steps an epoch on 8 GPUs


def valid_auc(shards: Shards, growth: int, power: float, epochs: int) -> float:
    defaults = TrainSettings()
    train = TrainSettings(
        batch_size=growth * choose_batch_size(defaults, shards.rows["train"]),
        learning_rate=defaults.learning_rate * growth**power,
        epochs=epochs,
    )
    trainer = Trainer(shards, train, start_engine(train), load_reader(train.reader))
    return trainer.fit(ModelSettings()).evaluation.valid.auc


def compare_rules(name: str, shards: Shards, growths: list[int], epochs: int) -> None:
    base = choose_batch_size(TrainSettings(), shards.rows["train"])
    lines = [[f"{base:,}", *[f"{valid_auc(shards, 1, 0, epochs):.4f}"] * len(RULES)]]
    for growth in growths:
        aucs = [valid_auc(shards, growth, power, epochs) for power in RULES.values()]
        lines.append([f"{base * growth:,}", *(f"{auc:.4f}" for auc in aucs)])
    print_lines(f"Validation AUC on {name}, after at most {epochs} epochs", ["Batch", *RULES], lines)


def main() -> None:
    names = [*DATASETS, "synthetic"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=names, choices=names)
    for name in parser.parse_args().datasets:
        with tempfile.TemporaryDirectory() as folder:
            if name == "synthetic":
                splits = {"train": click_log(SYNTHETIC_ROWS, 8, 4), "valid": click_log(400_000, 8, 4, seed=1)}
                shards = write_local_shards(folder, splits, "clicked", ["n*"], ["c?"])
                compare_rules(name, shards, [8, 64], SYNTHETIC_EPOCHS)
            else:
                rows, numeric, categorical = DATASETS[name].read()
                splits = {split: rows.filter(pc.field("split") == split) for split in ("train", "valid")}
                shards = write_local_shards(folder, splits, DATASETS[name].label, numeric, categorical)
                compare_rules(name, shards, [8], TrainSettings().epochs)


if __name__ == "__main__":
    main()
