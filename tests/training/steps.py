"""Single training steps on dirty, synthetic rows."""

import pyarrow as pa
import torch

from encoders import ENCODERS
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.packing import Packer
from tests.dirty import DIRTY_STATS, dirty_rows, shaken
from training.engines import start_engine
from training.loop.learner import Learner
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel

_PACKER = Packer(DIRTY_STATS.rules, BinaryTask("y"))
DIRTY_LAYOUT = _PACKER.layout
SMALL_DNN = {"name": "dnn", "hidden": [8]}

EVERY_PART = {
    **{name: {"encoder": name, "backbone": SMALL_DNN} for name in ENCODERS},
    **{f"under {name}": {"backbone": {"name": name, "hidden": [8], "dropout": 0.1}} for name in BACKBONES},
    "contrastive": {"encoder": {"name": "narydis", "contrastive": 0.1}, "backbone": SMALL_DNN},
    "mixed": {"field_encoders": {next(iter(DIRTY_STATS.numeric)): "dae"}, "backbone": SMALL_DNN},
    "rank": {"scaling": "rank", "backbone": SMALL_DNN},
}


def dirty_words(rows):
    return torch.from_numpy(_PACKER.pack(pa.table(dirty_rows(rows))))


def dirty_model(settings):
    torch.manual_seed(0)
    return shaken(ClickModel(DIRTY_STATS, ModelSettings.model_validate({"dim": 4} | settings)), by=0.02)


def dirty_learner(model, rank_rows, **train):
    settings = TrainSettings(**{"device": "cpu", "weight_decay": 0.01} | train)
    return Learner(dirty_model(model), settings, start_engine(settings), DIRTY_LAYOUT, rank_rows, average=0.9)


def loss_of_step(learner, words):
    learner.step(words, total_weight=64)
    return learner.take_loss()


def state_after(learner, batches):
    """With the losses, and with the learning rate halved on the way."""
    torch.manual_seed(1)
    losses = []
    for words in batches:
        losses.append(loss_of_step(learner, words.to(learner.engine.device)))
        learner.scale_learning_rate(0.5)
    learner.synchronize()
    return learner.state() | {"losses": torch.tensor(losses)}
