"""How far a run has come, kept in a file so that it can go on from there."""

import json
import logging
import math
import time

import torch
from torch import Tensor

from fieldwise.store import storage
from training.loop.learner import Learner, prefixed, section
from training.loop.recipe import choose_batch_size
from training.loop.schedule import Validation, epochs_reached
from training.model.tensors import DamagedTensorsError, load_tensors, save_tensors

FORMAT_VERSION = 2  # 2 has validations within an epoch, and `epoch_steps`
TRAINING_PER_SAVE = 20  # within an epoch, saving takes a twentieth of the time at most

log = logging.getLogger(__name__)


class Checkpoint:
    def __init__(self, location: str | None, learner: Learner, epoch_rows: int, epoch_steps: int) -> None:
        """Restores `learner` from the file, if there is one. Every rank must call this."""
        self._location, self._learner, self._epoch_steps = location, learner, epoch_steps
        self._next_save = 0.0
        self.history: list[Validation] = []
        self.best: dict[str, Tensor] = {}
        self.step = 0  # of the unfinished epoch
        self.loss = 0.0  # since the last validation
        if location:
            self._resume(location, epoch_rows)

    def _resume(self, location: str, epoch_rows: int) -> None:
        engine = self._learner.engine
        state = _load_if_whole(location) if engine.rank == 0 else None
        if not engine.share("found" if state else ""):
            return
        state = state or load_tensors(location)
        progress = storage.from_json(state["progress"].numpy().tobytes(), location, FORMAT_VERSION)
        self.history, self.loss = progress["history"], progress["loss"]
        self.best = section("best", state)
        self._learner.restore(state)

        # The default batch follows the hardware, which may have changed. In format 1 it was always that of a CPU.
        cpu_steps = math.ceil(epoch_rows / choose_batch_size(self._learner.settings, epoch_rows))
        stored_steps = progress.get("epoch_steps", cpu_steps)
        self.step = min(math.ceil(progress["step"] * self._epoch_steps / stored_steps), self._epoch_steps - 1)
        if engine.rank == 0:
            log.info("Resuming after epoch %d and %d steps of the next", epochs_reached(self.history), self.step)

    def reached(self, step: int, loss: float) -> None:
        """Step 0 stands for the end of an epoch, which is always saved."""
        self.step, self.loss, started = step, loss, time.monotonic()
        if not self._location or self._learner.engine.rank or (step and started < self._next_save):
            return
        progress = {
            "format_version": FORMAT_VERSION,
            "history": self.history,
            "step": step,
            "epoch_steps": self._epoch_steps,
            "loss": loss,
        }
        text = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        save_tensors(self._location, self._learner.state() | prefixed("best", self.best) | {"progress": text})
        self._next_save = time.monotonic() + TRAINING_PER_SAVE * (time.monotonic() - started)


def _load_if_whole(location: str) -> dict[str, Tensor] | None:
    if not storage.exists(location):
        return None
    try:
        return load_tensors(location)
    except DamagedTensorsError:
        log.warning("The checkpoint %s is damaged, so training starts anew.", location)
        return None
