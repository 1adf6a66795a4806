"""Heads: the torch half of each kind of task. `fieldwise.data.tasks` has the other half."""

from fieldwise.data.tasks import BinaryTask
from training.model.heads.base import Head
from training.model.heads.binary import BinaryHead

__all__ = ["HEADS", "BinaryHead", "Head"]

HEADS: dict[str, type[Head]] = {
    BinaryTask.kind: BinaryHead,
}
