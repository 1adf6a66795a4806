"""Learning curves for TensorBoard."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from fieldwise import storage


def write_epoch(folder: str, line: Mapping[str, float]) -> None:
    """A file for each epoch, because an object store cannot append, and a resumed run must add no second point."""
    epoch = int(line["epoch"])
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for name in line.keys() - {"epoch"}:
                writer.add_scalar(name.replace("_", "/", 1), line[name], epoch)
        storage.write_bytes(f"{folder}/events.out.tfevents.{epoch:06}", next(Path(scratch).iterdir()).read_bytes())
