"""The gates on the rows that training reads. Their verdicts lie beside the shards, and travel with them."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from fieldwise.config.loading import Config
from fieldwise.data.split import Split
from fieldwise.errors import InputError
from fieldwise.gates.leaks import aucs_alone
from fieldwise.shards.packed_from import PackedFrom
from fieldwise.shards.table import Shards
from fieldwise.store.stages import Stage, read_manifest, write_manifest
from jobs.gates.verdicts import GateResult, ensure_verdict, read_verdict, refusal

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict
    from jobs.nightly.cycle import Cycle
    from pipelines.spark.scan import Table

# Format 1 was a single verdict, on the splits, the labels and the keys in two splits.
FORMAT_VERSION = 2
FOLDER = "_gate"


def ensure_gate(shards: Shards, config: Config, open_rows: Callable[[], "Table"], cycle: "Cycle | None") -> None:
    """Count what only the source can tell, and store the verdicts.

    `open_rows` gives what the shards were packed from, and may start Spark.
    """
    if not packed_from(shards):
        from pipelines.keys import count_keys

        table = open_rows()
        split = Split.of(config, table.columns)
        record = PackedFrom(
            splits=list(split.wanted),
            keys=count_keys(table, config.key, split) if config.key else [],
            window=config.window.model_dump(mode="json") if config.window else None,
            days=cycle.record() if cycle else {},
        )
        with _stage(shards, "packed_from").attempt() as folder:
            write_manifest(folder, record.model_dump(mode="json"), FORMAT_VERSION)
    judge_shards(shards, config)


def packed_from(shards: Shards) -> PackedFrom | None:
    finished = _stage(shards, "packed_from").finished()
    return PackedFrom.model_validate(read_manifest(finished[0], FORMAT_VERSION)) if finished else None


def check_gate(shards: Shards, config: Config) -> None:
    results = judge_shards(shards, config)
    if reasons := [result.reasons() for result in results if not result.passed]:
        raise refusal(f"The data is not fit to train on: {'; '.join(reasons)}.", results)


def judge_shards(shards: Shards, config: Config) -> list[GateResult]:
    """Any verdict that is missing is reached now, from the shards alone."""
    settings = config.gates
    source = packed_from(shards)
    results = []
    if not source:
        results += _without_counts(shards, has_key=bool(config.key))
        source = PackedFrom()
    allowed = [
        name
        for name in shards.statistics.fields
        if any(name == entry or fnmatchcase(name, entry) for entry in settings.allow_leaks)
    ]

    # Great Expectations is loaded only for a new verdict: a GPU host need not have it.
    def training_data(folder: str) -> "Verdict":
        from expectations.quality import judge_training_data

        return judge_training_data(shards, source.splits, folder)

    def keys(folder: str) -> "Verdict":
        from expectations.quality import judge_keys

        return judge_keys(source.keys, settings.max_repeated_keys, folder)

    def leaks(folder: str) -> "Verdict":
        from expectations.quality import judge_leaks

        return judge_leaks(aucs_alone(shards), allowed, shards.rows["train"], folder)

    if not results:
        results.append(ensure_verdict("training_data", _stage(shards, "training_data", source.splits), training_data))
    if source.keys:
        results.append(ensure_verdict("keys", _stage(shards, "keys", settings.max_repeated_keys), keys))
    results.append(ensure_verdict("leaks", _stage(shards, "leaks", allowed), leaks))
    return results


def _without_counts(shards: Shards, has_key: bool) -> list[GateResult]:
    """The verdict of format 1, if there is one. Otherwise a `key` was never checked, and only the source can tell."""
    if finished := Stage(shards.table, FOLDER, 1).finished():
        return [GateResult.of("training_data", read_verdict(finished[0]))]
    if has_key and "source" in shards.statistics.origin:
        raise InputError(
            f"The keys of {shards.table} were never checked: the job that wrote it did not finish. "
            "Run `fieldwise shards` again, which reuses the rows."
        )
    return []


def _stage(shards: Shards, *inputs: object) -> Stage:
    return Stage(shards.table, FOLDER, FORMAT_VERSION, *inputs)
