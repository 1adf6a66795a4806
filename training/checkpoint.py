"""How far a run has come, kept in a file so that it can go on from there."""

import json
import logging
import time
from typing import Any

import torch
from torch import Tensor

from fieldwise import storage
from training.learner import Learner, prefixed, section
from training.tensors import load_tensors, save_tensors

FORMAT_VERSION = 1
TRAINING_PER_SAVE = 20  # within an epoch, saving takes a twentieth of the time at most

log = logging.getLogger(__name__)


class Checkpoint:
    def __init__(self, location: str | None, learner: Learner) -> None:
        """Restores `learner` from the file, if there is one. Every rank must call this."""
        self._location, self._learner, self._next_save = location, learner, 0.0
        self.history: list[dict[str, Any]] = []  # a line for each finished epoch
        self.best: dict[str, Tensor] = {}
        self.step, self.loss = 0, 0.0  # of the unfinished epoch
        if not location or not learner.engine.share("found" if storage.exists(location) else ""):
            return
        state = load_tensors(location)
        progress = storage.from_json(state["progress"].numpy().tobytes(), location, FORMAT_VERSION)
        self.history, self.step, self.loss = (progress[key] for key in ("history", "step", "loss"))
        self.best = section("best", state)
        learner.restore(state)
        if learner.engine.rank == 0:
            log.info("Resuming after epoch %d and %d steps of the next", len(self.history), self.step)

    def reached(self, step: int, loss: float) -> None:
        """Step 0 stands for the end of an epoch, which is always saved."""
        self.step, self.loss, started = step, loss, time.monotonic()
        if not self._location or self._learner.engine.rank or (step and started < self._next_save):
            return
        progress = {"format_version": FORMAT_VERSION, "history": self.history, "step": step, "loss": loss}
        text = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        save_tensors(self._location, self._learner.state() | prefixed("best", self.best) | {"progress": text})
        self._next_save = time.monotonic() + TRAINING_PER_SAVE * (time.monotonic() - started)
