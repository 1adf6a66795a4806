"""Write learning curves for TensorBoard."""

import tempfile
from pathlib import Path

from fieldwise.host import environment_defaults
from fieldwise.store import storage
from training.manifest import Validation

with environment_defaults({"CRC32C_SW_MODE": "auto"}):  # the import would set this variable for good
    from tensorboardX import SummaryWriter


def write_validation(folder: str, number: int, validation: Validation) -> None:
    """Write the points of one validation, which is the run's `number`-th.

    Each gets a file, because an object store cannot append, and a resumed run must replace a point, not repeat it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            writer.add_scalar("train/logloss", validation.train_logloss, number)
            writer.add_scalar("valid/auc", validation.valid_auc, number)
            writer.add_scalar("valid/logloss", validation.valid_logloss, number)
        event_file = next(Path(scratch).iterdir())
        storage.write_bytes(f"{folder}/events.out.tfevents.{number:06}", event_file.read_bytes())
