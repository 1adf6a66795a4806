"""The check of the data before training. Its verdict lies beside the shards, and travels with them."""

from fieldwise.errors import GateError
from fieldwise.shards import Shards
from fieldwise.split import Split
from fieldwise.stages import Stage
from jobs.verdicts import read_verdict, store_verdict
from jobs.workspace import Workspace

FORMAT_VERSION = 1


def _stage(shards: Shards) -> Stage:
    return Stage(shards.table, "_gate", FORMAT_VERSION)


def ensure_gate(workspace: Workspace, shards: Shards) -> None:
    if _stage(shards).finished():
        return
    from expectations.quality import judge_training_data
    from pipelines.keys import count_shared_keys

    config, table = workspace.config, workspace.table
    shared = count_shared_keys(table, config.key, Split.of(config, table.columns)) if config.key else 0
    with _stage(shards).attempt() as folder:
        store_verdict(folder, judge_training_data(shards, config.split.wanted, shared, folder))


def check_gate(shards: Shards) -> None:
    for folder in _stage(shards).finished()[:1]:
        if not (verdict := read_verdict(folder))["passed"]:
            raise GateError(f"The data is not fit to train on: {'; '.join(verdict['causes'].values())}.", verdict)
