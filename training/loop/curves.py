"""Write learning curves for TensorBoard."""

import tempfile
from pathlib import Path

from fieldwise.data.tasks import Metric
from fieldwise.host import environment_defaults
from fieldwise.store import storage
from training.manifest import Validation

with environment_defaults({"CRC32C_SW_MODE": "auto"}):  # the import would set this variable for good
    from tensorboardX import SummaryWriter


def write_validation(folder: str, number: int, validation: Validation, loss: Metric) -> None:
    """Write the points of one validation, which is the run's `number`-th. `loss` names its losses.

    Each gets a file, because an object store cannot append, and a resumed run must replace a point, not repeat it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            writer.add_scalar(f"train/{loss.key}", validation.train_loss, number)
            writer.add_scalar(f"valid/{validation.metric.key}", validation.valid_value, number)
            if loss != validation.metric:
                writer.add_scalar(f"valid/{loss.key}", validation.valid_loss, number)
        event_file = next(Path(scratch).iterdir())
        storage.write_bytes(f"{folder}/events.out.tfevents.{number:06}", event_file.read_bytes())
