"""The check of the data before training. Its verdict lies beside the shards, and travels with them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fieldwise.config import Config
from fieldwise.errors import GateError
from fieldwise.shards import Shards
from fieldwise.split import Split
from fieldwise.stages import Stage
from jobs.verdicts import read_verdict, store_verdict

if TYPE_CHECKING:
    from pipelines.scan import Table

FORMAT_VERSION = 1


def _stage(shards: Shards) -> Stage:
    return Stage(shards.table, "_gate", FORMAT_VERSION)


def ensure_gate(shards: Shards, config: Config, open_rows: Callable[[], "Table"]) -> None:
    """`open_rows` gives what the shards were packed from, and may start Spark."""
    if _stage(shards).finished():
        return
    from expectations.quality import judge_training_data
    from pipelines.keys import count_shared_keys

    table = open_rows()
    split = Split.of(config, table.columns)
    shared = count_shared_keys(table, config.key, split) if config.key else 0
    with _stage(shards).attempt() as folder:
        store_verdict(folder, judge_training_data(shards, split.wanted, shared, folder))


def check_gate(shards: Shards) -> None:
    for folder in _stage(shards).finished()[:1]:
        if not (verdict := read_verdict(folder))["passed"]:
            raise GateError(f"The data is not fit to train on: {'; '.join(verdict['causes'].values())}.", verdict)
