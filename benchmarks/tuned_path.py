"""Train from ready shards with the compiled step, export the model, and hold `Scorer` to what the device computes."""

import argparse
import logging
import tempfile

import numpy as np
import torch

from benchmarks.timing import print_figure
from fieldwise import Scorer
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards, read_sample
from training.data.readers import load_reader
from training.engines import start_engine
from training.export import export_bundle
from training.loop.fit import Trainer

SCORE_TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--epochs", type=int, default=TrainSettings().epochs)
    parser.add_argument("--least-auc", type=float, required=True, help="on the test rows")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("training").setLevel(logging.INFO)

    shards = Shards.open(arguments.shards)
    train = TrainSettings(device=arguments.device, compile=True, epochs=arguments.epochs)
    engine = start_engine(train)
    trained = Trainer(shards, train, engine, load_reader(train.reader)).fit(ModelSettings())
    auc = trained.evaluation.test.auc
    print_figure(f"Test AUC on {trained.runtime}", f"{auc:.4f}", f"{arguments.least_auc} or more")

    raw, packed = read_sample(shards, "test")
    blocks = {
        name: torch.tensor(block, device=engine.device) for name, block in shards.layout.blocks_of(packed).items()
    }
    with torch.no_grad():
        on_device = trained.model.head.link(trained.model.logit(blocks).double()).cpu().numpy()
    with tempfile.TemporaryDirectory() as folder:
        export_bundle(trained.model.cpu(), shards.statistics, folder)
        served = Scorer(Bundle.read(folder)).predict(raw)
    difference = np.abs(served - on_device).max()
    print_figure(
        f"`Scorer` less the trained model, on {len(raw)} rows", f"{difference:.1e}", f"under {SCORE_TOLERANCE}"
    )

    if not (auc >= arguments.least_auc and difference < SCORE_TOLERANCE):
        raise SystemExit("The model misses a target above.")


if __name__ == "__main__":
    main()
