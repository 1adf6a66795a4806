"""Learning curves for TensorBoard."""

import tempfile
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from fieldwise.store import storage


def write_validation(folder: str, number: int, validation: Any) -> None:
    """A file for each, because an object store cannot append, and a resumed run must add no second point."""
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for name, value in dict(validation).items():
                if name != "epoch":
                    writer.add_scalar(name.replace("_", "/", 1), value, number)
        storage.write_bytes(f"{folder}/events.out.tfevents.{number:06}", next(Path(scratch).iterdir()).read_bytes())
