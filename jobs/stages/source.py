"""The stage `source`: choose which rows of the source a job uses."""

from jobs.nightly.window_plan import WindowPlan
from jobs.stages.data_plan import DataPlan
from jobs.stages.snapshot_plan import SnapshotPlan
from jobs.workspace import Workspace


def open_data_plan(workspace: Workspace, shards_path: str | None = None) -> DataPlan:
    """Return the plan that the config asks for. With `shards_path`, those shards stand in for the source's rows."""
    if workspace.config.window:
        return WindowPlan(workspace, shards_path)
    return SnapshotPlan(workspace, shards_path)
