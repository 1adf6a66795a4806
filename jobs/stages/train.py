"""The stage `train`: fit a model to the shards."""

from typing import TYPE_CHECKING

from fieldwise.config.run_config import Config
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from jobs.stages.data_plan import StartingPoint
from jobs.stages.launchers import Launcher

if TYPE_CHECKING:
    from training.stored_model import StoredModel


def ensure_model(config: Config, shards: Shards, start: StartingPoint, launcher: Launcher) -> "StoredModel":
    """Return the trained model, and have the launcher's ranks train it if it is not stored yet."""
    from training.runs import Run
    from training.stored_model import StoredModel

    run = Run(config.output, shards, start.model, launcher.settings, start.parent, config.tasks)
    stage = run.stage()
    folder = stage.first_finished()
    if folder is None:
        launcher.launch(run)
        folder = stage.first_finished()
    if folder is None:
        raise InputError(f"Training ended, but {config.output} has no model. Every host must share that location.")
    return StoredModel(config.output, folder, shards)
