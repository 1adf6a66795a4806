"""A launcher provides the ranks, the processes that train a model together.

There are three: `LocalLauncher` starts them on this machine, `SparkLauncher` starts them as Spark tasks, and
`ExternalLauncher` joins those that `horovodrun` or `torchrun` has started. `jobs/launch/` has the mechanics.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import ErrorReport, InputError, as_fieldwise_error
from fieldwise.ranks import launched_rank
from fieldwise.store import layout, storage
from fieldwise.store.records import Record
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.runs import Run


class Launcher(ABC):
    """Runs the ranks of one training."""

    # Whether the ranks run within the job's Spark session, which must then stay up during training.
    needs_spark = False
    # Whether another process runs the stages, and this one only trains. Such a process calls `follow` and no more.
    is_follower = False

    def __init__(self, workspace: Workspace) -> None:
        self.settings: TrainSettings = workspace.config.train
        self._workspace = workspace

    @abstractmethod
    def launch(self, run: "Run") -> None:
        """Train on all ranks, and return when rank 0 has stored the model."""

    def follow(self) -> None:
        """Wait for the process that runs the stages, and train with it."""
        raise NotImplementedError(f"{type(self).__name__} has no followers.")


@contextmanager
def open_launcher(workspace: Workspace) -> Iterator[Launcher]:
    """Choose the launcher, and refuse a model or hardware that cannot train before any stage has cost time."""
    from training.model.parts import resolve_model

    resolve_model(workspace.config.model)  # raises for a misspelt option
    rank = launched_rank()
    if rank:
        launcher = ExternalLauncher(workspace, rank.engine)
        with launcher.keeping_followers_informed():
            yield launcher
    elif workspace.config.train.launcher == "spark":
        yield SparkLauncher(workspace)
    else:
        yield LocalLauncher(workspace)


class LocalLauncher(Launcher):
    """Starts the ranks on this machine."""

    def __init__(self, workspace: Workspace) -> None:
        from jobs.launch.local import check_launchable
        from jobs.launch.probe import probe_this_host

        super().__init__(workspace)
        # If there are models, a larger host may have trained this one. Then this host need not be able to.
        if not storage.exists(layout.MODELS.folder_in(workspace.config.output)):
            check_launchable(self.settings)
        probe_this_host(self.settings.device, self.settings.workers)

    def launch(self, run: "Run") -> None:
        from jobs.launch.local import check_launchable, launch_ranks

        check_launchable(self.settings)
        launch_ranks(run)


class SparkLauncher(Launcher):
    """Starts the ranks as tasks of the job's Spark session."""

    needs_spark = True

    def __init__(self, workspace: Workspace) -> None:
        from jobs.launch.spark import check_executors

        super().__init__(workspace)
        if self.settings.device != "cpu":
            check_executors(workspace.spark(), self.settings)

    def launch(self, run: "Run") -> None:
        from jobs.launch.spark import launch_on_spark

        launch_on_spark(self._workspace.spark(), run)


class _Instruction(Record):
    """What rank 0 tells its followers. If it holds nothing, the model is trained already."""

    run: str | None = None  # a `SerializedRun` as JSON, because importing that class loads torch
    error: ErrorReport | None = None


class ExternalLauncher(Launcher):
    """Joins the ranks that `horovodrun` or `torchrun` has started, each with the same command.

    Rank 0 runs the stages. The others follow: they wait for one instruction from it, to train, to fail or to end.
    """

    def __init__(self, workspace: Workspace, engine_name: str) -> None:
        from training.engines import start_engine

        super().__init__(workspace)
        self._adopt_setting("engine", engine_name)
        self._engine = start_engine(self.settings)  # which also checks this rank's device
        self._adopt_setting("workers", self._engine.size)
        self.is_follower = self._engine.rank != 0
        self._owes_instruction = not self.is_follower

    def launch(self, run: "Run") -> None:
        from training.runs import train_rank

        self._instruct_once(_Instruction(run=run.to_plan().model_dump_json()))
        train_rank(run, self._engine)

    def follow(self) -> None:
        from training.runs import Run, SerializedRun, train_rank

        instruction = _Instruction.model_validate_json(self._engine.share(""))
        if instruction.error:
            raise instruction.error.to_error()
        if instruction.run:
            run = Run.from_plan(SerializedRun.model_validate_json(instruction.run))
            train_rank(run, self._engine)

    @contextmanager
    def keeping_followers_informed(self) -> Iterator[None]:
        """If rank 0 leaves the block without having launched, its followers end as it does."""
        try:
            with self._workspace.explaining_errors():
                yield
        except Exception as error:
            failure = as_fieldwise_error(error, "Rank 0 failed.")
            self._instruct_once(_Instruction(error=failure.report()))
            raise
        self._instruct_once(_Instruction())
        self._engine.close()

    def _instruct_once(self, instruction: _Instruction) -> None:
        if self._owes_instruction:
            self._owes_instruction = False
            self._engine.share(instruction.model_dump_json())

    def _adopt_setting(self, key: str, value: str | int) -> None:
        """Take a setting from the outside launcher, unless the config gives another value."""
        configured = getattr(self.settings, key)
        if key in self.settings.model_fields_set and configured != value:
            raise InputError(f"`train.{key}` is {configured}, but the launcher gives {value}. Make them agree.")
        self.settings = self.settings.model_copy(update={key: value})
