"""The gates on the rows that training reads: `training_data`, `keys` and `leaks`.

Their verdicts are stored within the shard table, so they travel with it. Great Expectations is imported only to reach a
new verdict, because a GPU host need not have it.
"""

from fnmatch import fnmatchcase

from fieldwise.config.run_config import Config
from fieldwise.data.split import Split
from fieldwise.errors import InputError
from fieldwise.gates.leaks import aucs_alone
from fieldwise.gates.names import Gate
from fieldwise.shards.packed_from import PackedFrom
from fieldwise.shards.table import Shards
from fieldwise.store import layout
from fieldwise.store.manifests import read_manifest, write_manifest
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict, read_verdict
from jobs.gates.verdicts import GateResult, ensure_verdict, failures, refusal
from jobs.stages.data_plan import DataPlan


def check_fit_to_train(shards: Shards, config: Config) -> list[GateResult]:
    """Return the gates' results, or raise a `GateError` if the shards are not fit to train on."""
    results = judge_shards(shards, config)
    reasons = [result.reasons() for result in failures(results)]
    if reasons:
        raise refusal(f"The data is not fit to train on: {'; '.join(reasons)}.", results)
    return results


def judge_shards(shards: Shards, config: Config) -> list[GateResult]:
    """Return the gates' results. A verdict that is not stored yet is reached from the shards alone."""
    label_gates = config.task.label_gates
    packed_from = read_packed_from(shards)
    results = []
    if packed_from is None:
        results += _judge_without_packed_from(shards, config)
    else:
        if Gate.TRAINING_DATA in label_gates:
            results.append(_judge_training_data(shards, packed_from))
        if packed_from.keys:
            results.append(_judge_keys(shards, packed_from, config))
    if Gate.LEAKS in label_gates:
        results.append(_judge_leaks(shards, config))
    return results


def ensure_packed_from(data: DataPlan, shards: Shards) -> None:
    """Store a `PackedFrom` beside the shards: the keys' counts, the splits, the window and its days."""
    if read_packed_from(shards):
        return
    from pipelines.keys import count_keys

    config = data.config
    rows = data.rows_to_pack(shards.statistics)
    split = Split.of(config, rows.columns)
    packed_from = PackedFrom(
        splits=list(split.wanted),
        keys=count_keys(rows, config.key, split) if config.key else [],
        window=config.window.model_dump(mode="json") if config.window else None,
        days=data.day_records(),
    )
    data.workspace.snapshot.check_unchanged()
    with _stage(shards, "packed_from").attempt() as folder:
        write_manifest(folder, packed_from)


def read_packed_from(shards: Shards) -> PackedFrom | None:
    """Read what `ensure_packed_from` has stored, if it has."""
    folder = _stage(shards, "packed_from").first_finished()
    return read_manifest(folder, PackedFrom) if folder else None


def _judge_without_packed_from(shards: Shards, config: Config) -> list[GateResult]:
    """Judge shards that have no `PackedFrom`: of format 1, written from Python, or left by a job that was killed."""
    # Format 1 has a single verdict on the splits, the labels and the keys.
    folder = Stage(shards.table, layout.FORMAT_1_SHARD_GATE).first_finished()
    if folder:
        return [GateResult.of(Gate.TRAINING_DATA, read_verdict(folder))]
    if config.key and shards.statistics.origin.source is not None:
        raise InputError(
            f"The keys of {shards.table} were never checked: the job that wrote it did not finish. "
            "Run `fieldwise shards` again, which reuses the rows."
        )
    if Gate.TRAINING_DATA not in config.task.label_gates:
        return []
    return [_judge_training_data(shards, PackedFrom())]


def _judge_training_data(shards: Shards, packed_from: PackedFrom) -> GateResult:
    def judge(folder: str) -> Verdict:
        from expectations.quality import judge_training_data

        return judge_training_data(shards, packed_from.splits, folder)

    return ensure_verdict(Gate.TRAINING_DATA, _stage(shards, Gate.TRAINING_DATA, packed_from.splits), judge)


def _judge_keys(shards: Shards, packed_from: PackedFrom, config: Config) -> GateResult:
    limit = config.gates.max_repeated_keys

    def judge(folder: str) -> Verdict:
        from expectations.quality import judge_keys

        return judge_keys(packed_from.keys, limit, folder)

    return ensure_verdict(Gate.KEYS, _stage(shards, Gate.KEYS, limit), judge)


def _judge_leaks(shards: Shards, config: Config) -> GateResult:
    allowed = [name for name in shards.statistics.fields if _may_leak(name, config)]

    def judge(folder: str) -> Verdict:
        from expectations.quality import judge_leaks

        return judge_leaks(aucs_alone(shards), allowed, shards.rows["train"], folder)

    return ensure_verdict(Gate.LEAKS, _stage(shards, Gate.LEAKS, allowed), judge)


def _may_leak(field: str, config: Config) -> bool:
    return any(field == pattern or fnmatchcase(field, pattern) for pattern in config.gates.allow_leaks)


def _stage(shards: Shards, *inputs: object) -> Stage:
    return Stage(shards.table, layout.SHARD_GATES, *inputs)
