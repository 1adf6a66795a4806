"""Cross-validated AUC beside LightGBM, on the same folds of the train and valid rows. Test rows are never read.

FIELDWISE_DATA=folder python -m benchmarks.cross_validation [--encoders ple_a '{name: plr, sigma: 1}' --backbone dnn]
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from ruamel.yaml import YAML
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split

from benchmarks.local_shards import write_local_shards
from benchmarks.real_data import DATASETS
from fieldwise import Statistics
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.shards.table import Shards
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop.fit import Trainer

FOLDS = 5


def folds(rows: pa.Table, label: str) -> Iterator[dict[str, pa.Table]]:
    """Each fold is scored once. An eighth of the other rows serves both models for early stopping."""
    rows = rows.filter(pc.field("split") != "test")
    labels = rows[label].to_numpy()
    for rest, scored in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(labels, labels):
        train, valid = train_test_split(rest, test_size=1 / 8, stratify=labels[rest], random_state=0)
        yield {"train": rows.take(train), "valid": rows.take(valid), "test": rows.take(scored)}


def lightgbm_auc(
    splits: Mapping[str, pa.Table], label: str, numeric: Sequence[str], categorical: Sequence[str], seed: int
) -> float:
    frames = {name: rows.select([*numeric, *categorical]).to_pandas() for name, rows in splits.items()}
    if categorical:
        vocabularies = Statistics.fit(splits["train"], categorical=categorical)  # the same ids that Fieldwise gets
        for name, frame in frames.items():
            ids = vocabularies.ids(splits[name]).T
            frames[name] = frame.assign(
                **{field: pd.Categorical(own) for field, own in zip(categorical, ids, strict=True)}
            )
    train, valid = (lightgbm.Dataset(frames[name], splits[name][label].to_numpy()) for name in ("train", "valid"))
    settings = {
        "objective": "binary",
        "metric": "auc",
        "num_leaves": 24,
        "learning_rate": 0.03,
        "feature_fraction": 0.6,
        # With its default of 10 for these, it overfits criteo's categories and loses 0.01.
        "cat_smooth": 100,
        "cat_l2": 100,
    }
    stop = lightgbm.early_stopping(100, verbose=False)
    model = lightgbm.train(settings | {"seed": seed, "verbose": -1}, train, 5000, [valid], callbacks=[stop])
    return roc_auc_score(splits["test"][label], model.predict(frames["test"]))


def fieldwise_auc(shards: Shards, model: ModelSettings, train: TrainSettings) -> float:
    return Trainer(shards, train, start_engine(train), load_reader(train.reader)).fit(model).evaluation.test.auc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), choices=list(DATASETS))
    parser.add_argument("--encoders", nargs="+", default=[ModelSettings().encoder.name])
    parser.add_argument("--backbone", default=ModelSettings().backbone.name)
    arguments = parser.parse_args()

    print("| Data | Model | AUC | Against LightGBM, ± standard error over folds |\n| --- | --- | --- | --- |")
    for name in arguments.datasets:
        label, (rows, numeric, categorical) = DATASETS[name].label, DATASETS[name].read()
        peer, ours = [], {encoder: [] for encoder in arguments.encoders}
        for fold, splits in enumerate(folds(rows, label)):
            peer.append(lightgbm_auc(splits, label, numeric, categorical, fold))
            with tempfile.TemporaryDirectory() as folder:
                shards = write_local_shards(folder, splits, label, numeric, categorical)
                for encoder, aucs in ours.items():
                    model = ModelSettings.model_validate(
                        {"encoder": YAML().load(encoder), "backbone": arguments.backbone}
                    )
                    aucs.append(fieldwise_auc(shards, model, TrainSettings(seed=fold)))
        print(f"| {name} | LightGBM | {np.mean(peer):.4f} | |")
        for encoder, aucs in ours.items():
            gaps = np.subtract(aucs, peer)
            gap = f"{gaps.mean():+.4f} ± {gaps.std(ddof=1) / FOLDS**0.5:.4f}"
            print(f"| {name} | `{encoder}`, `{arguments.backbone}` | {np.mean(aucs):.4f} | {gap} |", flush=True)


if __name__ == "__main__":
    main()
