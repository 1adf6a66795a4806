"""Test AUC of the untouched default over three seeds, beside LightGBM and FuxiCTR. Choose nothing on these figures.

make .venv/fuxictr.done
FIELDWISE_DATA=folder python -m benchmarks.held_out --fuxictr-python .venv/fuxictr/bin/python
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.cross_validation import lightgbm_auc
from benchmarks.real_data import DATASETS
from fieldwise import Statistics
from fieldwise.config.run_config import Config
from fieldwise.data.split import SPLITS
from jobs.commands import train
from jobs.workspace import Workspace

SEEDS = (0, 1, 2)


def fieldwise_auc(name: str, folder: str, seed: int) -> float:
    with Workspace(Config.model_validate(DATASETS[name].config(folder) | {"train": {"seed": seed}})) as workspace:
        return train.run(workspace).metrics.test.auc


def write_for_fuxictr(folder: str, splits: Mapping[str, pa.Table], label: str, stats: Statistics) -> None:
    features = [{name: {"type": "numeric", "source": ""}} for name in stats.numeric]
    features += [
        {name: {"type": "categorical", "source": "", "vocab_size": f.size}} for name, f in stats.categorical.items()
    ]
    Path(folder, "features.json").write_text(
        json.dumps({"dataset_id": "peer", "labels": [label], "features": features})
    )
    for split, rows in splits.items():
        columns = [*stats.standardize(rows).T, *stats.ids(rows).T, rows[label].to_numpy()]
        np.savez(f"{folder}/{split}.npz", **dict(zip([*stats.fields, label], columns, strict=True)))


def fuxictr_auc(python: str, folder: str, seed: int) -> float:
    script = Path(__file__).with_name("fuxictr_peer.py")
    return float(subprocess.check_output([python, "-P", script, folder, str(seed)]).split()[-1])


def peer_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fuxictr-python", required=True)
    return parser


def main() -> None:
    parser = peer_arguments(__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), choices=list(DATASETS))
    arguments = parser.parse_args()
    python = arguments.fuxictr_python

    print("| Data | Fieldwise | LightGBM | FuxiCTR |\n| --- | --- | --- | --- |")
    for name in arguments.datasets:
        dataset = DATASETS[name]
        rows, numeric, categorical = dataset.read()
        splits = {split: rows.filter(pc.field("split") == split) for split in SPLITS}
        with tempfile.TemporaryDirectory() as folder:
            write_for_fuxictr(
                folder, splits, dataset.label, Statistics.fit(splits["train"], numeric, categorical, fill_missing=0)
            )
            aucs = [
                [fieldwise_auc(name, folder, seed) for seed in SEEDS],
                [lightgbm_auc(splits, dataset.label, numeric, categorical, seed) for seed in SEEDS],
                [fuxictr_auc(python, folder, seed) for seed in SEEDS],
            ]
        print(f"| {name} |", *(f"{np.mean(own):.4f} ± {np.std(own, ddof=1):.4f} |" for own in aucs), flush=True)


if __name__ == "__main__":
    main()
