"""Store a small, synthetic result of every format, with what it must give in every later version.

When a format changes, run `python -m tests.formats.store tests/formats/N` for a new N. Never change an older folder.
"""

import json
import shutil
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake

from encoders import ENCODERS
from fieldwise import Scorer
from fieldwise.config.settings import ModelSettings
from fieldwise.store.layout import relative
from tests.dirty import shaken
from tests.helpers import run_job, write_config
from tests.jobs.week import day_of_clicks
from training.data.readers import load_reader
from training.engines import start_engine
from training.export.reference import predictions
from training.loop.fit import Trainer
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel
from training.model.parts import resolve_model
from training.model.tensors import save_tensors
from training.stored_model import StoredModel

SCRATCH = Path("/tmp/fieldwise-formats")  # statistics record where their source was
SETTINGS = {
    "source": "clicks",
    "numeric": ["price", "age"],
    "categorical": ["shop", "user"],
    "statistics": {"hash": {"user": 8}, "sentinels": {"age": [-999]}},
    "split": {},
    "window": {"time": "ts", "days": 2, "test_days": 1, "zone": "America/New_York", "date": "2026-03-06"},
    "model": {"backbone": {"hidden": [4]}, "dim": 4},
    "train": {"epochs": 2, "batch_size": 64, "device": "cpu"},
}
ROWS = {
    "price": [20.0, None, 3.5, 1e9],
    "age": [0.25, -1.0, -999.0, 2.0],
    "shop": ["a", "c", None, "new"],
    "user": ["7", "u", "8", None],
}


def append_day(table, day, rows):
    clicks = day_of_clicks(day, rows=rows).append_column("user", pa.array(np.arange(rows) % 11))
    write_deltalake(table, clicks, mode="append")


def train_with_checkpoint(model, checkpoint, epochs):
    train = model.manifest.train.model_copy(update={"epochs": epochs})
    trainer = Trainer(model.shards, train, start_engine(train), load_reader("arrow"))
    return trainer.fit(model.manifest.model.to_settings(), str(checkpoint))


def store_parts(folder, stats):
    """Untrained weights of every encoder and backbone."""
    for encoder, backbone in zip(ENCODERS, cycle(BACKBONES)):
        small = {"xdeepfm": {"rows": [2]}, "finalmlp": {"second_hidden": [4]}, "masknet": {"block": 4}}.get(
            backbone, {}
        )
        given = {"encoder": encoder, "backbone": {"name": backbone, "hidden": [4], **small}, "dim": 2}
        settings = resolve_model(ModelSettings.model_validate(given)).to_document()
        model = shaken(ClickModel(stats, ModelSettings.model_validate(settings))).eval()
        save_tensors(f"{folder}/parts/{encoder}.safetensors", model.state_dict())
        scores = predictions(model, stats.blocks(ROWS))
        yield {"weights": f"parts/{encoder}.safetensors", "settings": settings, "scores": scores.tolist()}


def main(folder):
    config = write_config(SCRATCH, **SETTINGS)
    for day in (2, 3, 4, 5):
        append_day(SCRATCH / "clicks", day, rows=150)
    result = run_job("run", config)
    output = SCRATCH / "out"
    shutil.copytree(output, folder / "output", ignore=shutil.ignore_patterns("audits", "tensorboard", "gx", "*.crc"))
    model = StoredModel(str(output), result["model"])
    train_with_checkpoint(model, folder / "checkpoint.safetensors", epochs=1)
    expected = {
        "config": json.loads(config.read_text()),
        "model": relative(str(output), result["model"]),
        "rows": ROWS,
        "scores": Scorer.current(output).predict(ROWS).tolist(),
        "parts": list(store_parts(folder, model.statistics)),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
