"""The table of commands. A command's module is imported only when it runs, which keeps `--help` quick."""

from collections.abc import Callable
from enum import StrEnum, auto
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from fieldwise.store.records import Record


class CommandModule(Protocol):
    """What each module of `jobs.commands` defines."""

    # Does the work. Under `horovodrun` or `torchrun`, only rank 0 has a result.
    run: Callable[..., "Record | None"]
    # Turns that result into the text for a terminal.
    describe: Callable[[Any], str]


class Command(StrEnum):
    """A command's name, which is also that of its module."""

    INIT = auto()
    DOCTOR = auto()
    STATS = auto()
    SHARDS = auto()
    TRAIN = auto()
    EXPORT = auto()
    RUN = auto()
    COMPARE = auto()
    AUDIT = auto()
    DRIFT = auto()
    SCORE = auto()
    TRANSFORM = auto()
    STATUS = auto()
    PROMOTE = auto()
    ROLLBACK = auto()
    CLEAN = auto()

    def load(self) -> CommandModule:
        return cast(CommandModule, import_module(f"jobs.commands.{self}"))


# A job is a command that works on a config's `output`. Its `run` takes a `Workspace` first.
JOBS = tuple(command for command in Command if command not in (Command.INIT, Command.DOCTOR))
