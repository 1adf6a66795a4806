"""For `promote`: open a bundle that an earlier job exported, with its model and the window it was trained on."""

import os
from typing import TYPE_CHECKING

from fieldwise.config.run_config import Config
from fieldwise.config.settings import SplitSettings, WindowSettings
from fieldwise.data.split_description import WindowSplit
from fieldwise.data.target import target_of_statistics
from fieldwise.errors import InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import layout
from fieldwise.store.manifests import is_finished
from jobs.gates.training_rows import read_packed_from

if TYPE_CHECKING:
    from training.stored_model import StoredModel


def open_stored_bundle(config: Config, location: str) -> tuple[Bundle, "StoredModel"]:
    """Open a bundle of the config's `output`, and the model that it was exported from."""
    from training.stored_model import StoredModel

    bundle = _within_output(config.output, Bundle.read(location))
    trained_target = target_of_statistics(bundle.statistics)
    if trained_target and trained_target != config.task.target:
        raise InputError(
            f"The bundle predicts {trained_target}, but the config asks for {config.task.target}. "
            "Use the bundle's config."
        )
    return bundle, StoredModel(config.output, layout.resolve(config.output, bundle.trained))


def config_as_trained(config: Config, model: "StoredModel") -> Config:
    """Return the config with the window that the model was trained on, whatever today's date is.

    The gates' limits stay those of `config`, including `window.max_auc_drop` and `window.max_logloss_rise`.
    """
    packed_from = read_packed_from(model.shards)
    if packed_from and packed_from.window:
        warm_start = model.manifest.warm_start
        window = WindowSettings.model_validate(
            {
                **packed_from.window,
                "start": warm_start.start_mode if warm_start else "cold",
                "max_auc_drop": None,
                "max_logloss_rise": None,
            }
        )
        return config.model_copy(update={"window": window, "split": SplitSettings(), "gates": config.gate_limits})
    if isinstance(model.statistics.origin.split, WindowSplit):
        raise InputError(
            f"The shards of {model.folder} do not record their window. Make the bundle again with "
            "`fieldwise run --no-publish` and its --date."
        )
    return config.model_copy(update={"window": None, "gates": config.gate_limits})


def _within_output(output: str, given: Bundle) -> Bundle:
    """Return the same bundle by its path under `output`, which is the path that a release names and `clean` spares."""
    is_remote = "://" in given.folder
    name = os.path.basename(given.folder if is_remote else os.path.realpath(given.folder))
    folder = f"{layout.BUNDLES.folder_in(output)}/{name}"
    if folder == given.folder:
        return given
    if is_finished(folder):
        stored = Bundle.read(folder)
        if stored.id == given.id:
            return stored
    raise InputError(
        f"{given.folder} is not one of the bundles in {output}. Use the path that `run --no-publish` or `export` "
        "printed for this `output`."
    )
