"""How far a run has come, kept in a file so that it can go on from there."""

import logging
import math
import time
from collections.abc import Sequence

from torch import Tensor

from fieldwise.store import storage
from fieldwise.store.manifests import Manifest
from training.loop.learner import Learner
from training.loop.recipe import choose_batch_size
from training.loop.schedule import epochs_reached
from training.manifest import Validation
from training.model.tensors import (
    DamagedTensorsError,
    TensorFile,
    load_tensor_file,
    save_tensors,
    with_prefix,
    without_prefix,
)

TRAIN_TO_SAVE_TIME_RATIO = 20  # within an epoch, the next save waits this many times as long as the last one took

log = logging.getLogger(__name__)


class SavedProgress(Manifest):
    """All of a checkpoint that is not a tensor.

    Formats 1 and 2 are .npz files, which hold this record as the bytes of the tensor "progress". Format 3 is a
    safetensors file, with this record as its note.
    """

    FORMAT_VERSION = 3

    history: list[Validation]
    step: int
    epoch_steps: int | None = None  # format 1 does not record it
    loss: float


class Checkpoint:
    """A run's progress. With a `location`, rank 0 saves it there together with the learner's state."""

    def __init__(self, location: str | None, learner: Learner, epoch_rows: int, epoch_steps: int) -> None:
        self._location = location
        self._learner = learner
        self._epoch_rows = epoch_rows
        self._epoch_steps = epoch_steps
        self._next_save_time = 0.0
        self.history: list[Validation] = []
        self.best_weights: dict[str, Tensor] = {}  # the averaged weights at the best validation
        self.step = 0  # the steps done of the unfinished epoch
        self.loss = 0.0  # summed since the last validation

    def resume(self, locations: Sequence[str]) -> None:
        """Restore the progress and the learner from the first of these files that exists, if it is whole.

        Every rank must call this. Rank 0 decides for all, so that they cannot start from different states.
        """
        engine = self._learner.engine
        location = ""
        saved = None
        if engine.rank == 0:
            location = next(filter(storage.exists, locations), "")
            saved = _load_if_whole(location) if location else None
        location = engine.share(location if saved else "")
        if not location:
            return
        self._restore(saved or load_tensor_file(location), location)
        if engine.rank == 0:
            log.info("Resuming after epoch %d and %d steps of the next", epochs_reached(self.history), self.step)

    def _restore(self, saved: TensorFile, location: str) -> None:
        progress = _parse_progress(saved, location)
        self.history = list(progress.history)
        self.loss = progress.loss
        self.step = self._same_share_of_epoch(progress)
        self.best_weights = without_prefix("best", saved.tensors)
        self._learner.restore(saved.tensors)

    def _same_share_of_epoch(self, progress: SavedProgress) -> int:
        """Convert the saved step. The default batch size follows the hardware, which may have changed."""
        saved_epoch_steps = progress.epoch_steps
        if saved_epoch_steps is None:  # in format 1, the default batch size was always that of a CPU
            cpu_batch_size = choose_batch_size(self._learner.settings, self._epoch_rows)
            saved_epoch_steps = math.ceil(self._epoch_rows / cpu_batch_size)
        step = math.ceil(progress.step * self._epoch_steps / saved_epoch_steps)
        return min(step, self._epoch_steps - 1)

    def reached(self, step: int, loss: float) -> None:
        """Record progress, and save it if a save is due. Step 0 is the end of an epoch, which is always saved."""
        self.step = step
        self.loss = loss
        if self._location is None or self._learner.engine.rank != 0:
            return
        started = time.monotonic()
        if step == 0 or started >= self._next_save_time:
            self._save(self._location)
            finished = time.monotonic()
            self._next_save_time = finished + TRAIN_TO_SAVE_TIME_RATIO * (finished - started)

    def _save(self, location: str) -> None:
        progress = SavedProgress(history=self.history, step=self.step, epoch_steps=self._epoch_steps, loss=self.loss)
        tensors = self._learner.state() | with_prefix("best", self.best_weights)
        save_tensors(location, tensors, note=progress.to_json().decode())


def _load_if_whole(location: str) -> TensorFile | None:
    try:
        return load_tensor_file(location)
    except DamagedTensorsError:
        log.warning("The checkpoint %s is damaged, so training starts anew.", location)
        return None


def _parse_progress(saved: TensorFile, location: str) -> SavedProgress:
    if "progress" in saved.tensors:
        return SavedProgress.from_json(saved.tensors["progress"].numpy().tobytes(), location)
    return SavedProgress.from_json(saved.note.encode(), location)
