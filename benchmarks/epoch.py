"""An epoch of `field` under `dnn` on santander, beside FuxiCTR, which is installed as benchmarks.held_out says."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from benchmarks.held_out import peer_arguments, write_for_fuxictr
from benchmarks.local_shards import write_local_shards
from benchmarks.real_data import DATASETS
from benchmarks.timing import print_table, race
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.split import SPLITS
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop.fit import Trainer

ROUNDS = 5
PEER = "FuxiCTR"


def main() -> None:
    python, dataset = peer_arguments(__doc__).parse_args().fuxictr_python, DATASETS["santander"]
    rows, numeric, _ = dataset.read()
    splits = {split: rows.filter(pc.field("split") == split) for split in SPLITS}
    train = TrainSettings(batch_size=512, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        shards = write_local_shards(f"{folder}/shards", splits, dataset.label, numeric)
        write_for_fuxictr(folder, splits, dataset.label, shards.statistics)
        trainer = Trainer(shards, train, start_engine(train), load_reader(train.reader))
        learner = trainer.build_learner(
            ModelSettings.model_validate({"encoder": "field", "backbone": "dnn", "dim": 16})
        )
        command = [python, "-P", Path(__file__).with_name("fuxictr_peer.py"), folder, "0", "--on-request"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def theirs() -> float:
                print(file=peer.stdin, flush=True)
                return float(peer.stdout.readline())

            def ours() -> float:
                list(trainer.train_epoch(learner, learner.steps))
                with learner.averaged() as model:
                    return trainer.evaluator.evaluate(model, "valid").auc

            seconds, aucs = race({PEER: theirs, "Fieldwise": ours}, ROUNDS)

    np.testing.assert_allclose(*aucs.values(), atol=0.03)
    print_table("An epoch on santander with its validation, in batches of 512", seconds, [PEER], shards.rows["train"])
    print("Validation AUC after the last:", ", ".join(f"{name} {auc:.4f}" for name, auc in aucs.items()))


if __name__ == "__main__":
    main()
