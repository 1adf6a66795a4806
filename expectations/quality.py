"""The gates before training: on the splits and labels, on the keys, on leaks, and on the label rate."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict

import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.expectations.expectation import Expectation

from expectations.checkpoint import Failure, expect_complete, make_verdict, run_checkpoint
from expectations.limits import Limit, broken_limits, judge_limits
from fieldwise.data.split import SPLITS
from fieldwise.gates.label_rates import RateCheck
from fieldwise.gates.leaks import LEAK_AUC
from fieldwise.shards.packed_from import KeyCounts
from fieldwise.shards.table import Shards
from fieldwise.store.verdicts import Verdict


def judge_training_data(shards: Shards, splits: Collection[str], folder: str) -> Verdict:
    """Pass shards in which each of the wanted `splits` has rows, and the train and validation rows have both labels."""
    limits = []
    for split in SPLITS:
        if split in splits:
            limits.append(_not_empty_limit(shards, split))
        if shards.rows[split] and split != "test":  # a test split with one label only lacks an AUC
            limits.append(_both_labels_limit(shards, split))
    return judge_limits("training_data", limits, sum(shards.rows.values()), folder)


def _not_empty_limit(shards: Shards, split: str) -> Limit:
    problem = f"{split} is empty. Check `split`"
    if split == "test":
        problem += ", or set `split.test: 0` to do without"
    return Limit(f"{split}_rows", shards.rows[split], low=1, high=None, about="split", problem=problem)


def _both_labels_limit(shards: Shards, split: str) -> Limit:
    has_positives = shards.positive_weight(split) > 0
    has_negatives = shards.positive_weight(split) < shards.weight(split)
    distinct_labels = [has_positives, has_negatives].count(True)
    problem = f"all {shards.rows[split]:,} {split} rows have the same label"
    if split == "train" and shards.keep_negatives < 1 and has_positives:
        problem += ", so no model could be better than predicting the mean. Raise `keep_negatives`"
    else:
        problem += ". Check `label`"
    return Limit(f"{split}_labels", distinct_labels, low=2, high=2, about="label", problem=problem)


def judge_keys(counts: Sequence[KeyCounts], max_repeated: float, folder: str) -> Verdict:
    """Pass rows of which no key is in two splits, and at most the share `max_repeated` repeats a key."""
    limits = [limit for count in counts for limit in _key_limits(count, max_repeated)]
    rows = sum(count.keys + count.repeats for count in counts)
    return judge_limits("keys", limits, rows, folder)


def _key_limits(count: KeyCounts, max_repeated: float) -> list[Limit]:
    rows = count.keys + count.repeats
    suffix = f"_{count.day}" if count.day else ""
    on_day = f"on {count.day}, " if count.day else ""
    shared = (
        f"{on_day}{count.shared:,} keys occur in two splits, so held-out rows are not new. "
        "Remove them, or correct `key`"
    )
    repeated = (
        f"{on_day}{count.repeats:,} of {rows:,} rows repeat a key. Remove them, correct `key`, or raise "
        "`gates.max_repeated_keys`"
    )
    return [
        Limit(f"keys_in_two_splits{suffix}", count.shared, low=0, high=0, about="key", problem=shared),
        Limit(f"repeated_share{suffix}", count.repeats / rows, low=0, high=max_repeated, about="key", problem=repeated),
    ]


def judge_leaks(aucs: Mapping[str, float], allowed: Collection[str], rows: int, folder: str) -> Verdict:
    """Pass if no field but the `allowed` ones tells the label by itself. `aucs` has the AUC of each field alone."""
    names = list(aucs)
    limits = [1.0 if name in allowed else LEAK_AUC for name in names]
    table = pa.table({"field": names, "auc_alone": list(aucs.values()), "limit": limits})
    suite = [
        *expect_complete(len(names), ["auc_alone"]),
        _expect_at_least("limit", "auc_alone", "gives the label away"),
    ]
    failures = run_checkpoint("leaks", table, suite, folder)
    causes = {}
    for row in _failed_rows(failures):
        name = names[row]
        causes[name] = (
            f"alone gives the label away, with an AUC of {aucs[name]:.3f}. Take it out of the fields, or, if it is "
            "known before the label is, list it under `gates.allow_leaks`"
        )
    return make_verdict(failures, causes, broken_limits(failures, []), rows, folder)


def judge_label_rates(checks: Sequence[RateCheck], folder: str) -> Verdict:
    """Pass if each label rate lies within its expected range."""
    table = pa.Table.from_pylist([asdict(check) | {"day": check.day or "all"} for check in checks])
    suite = [
        *expect_complete(len(checks), ["rate", "low", "high"]),
        _expect_at_least("rate", "low", "has too few positives"),
        _expect_at_least("high", "rate", "has too many"),
    ]
    failures = run_checkpoint("label_rate", table, suite, folder)
    causes = broken_limits(failures, [])
    if failed_rows := _failed_rows(failures):
        causes["(label_rate)"] = "; ".join(_describe_rate(checks[row]) for row in failed_rows)
    return make_verdict(failures, {}, causes, sum(check.rows for check in checks), folder)


def _describe_rate(check: RateCheck) -> str:
    rate = _percent(check.rate)
    expected = _percent(check.expected)
    bounds = f"{_percent(check.low)} to {_percent(check.high)}"
    if check.day:
        return f"{check.day} has a label rate of {rate}, where recent days suggest {expected} ({bounds})"
    return f"the train rows have a label rate of {rate}, and the current model's had {expected} ({bounds} pass)"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _expect_at_least(larger: str, smaller: str, problem: str) -> Expectation:
    """Expect `larger >= smaller` in every row of these two columns."""
    return gxe.ExpectColumnPairValuesAToBeGreaterThanB(
        column_A=larger, column_B=smaller, or_equal=True, description=problem
    )


def _failed_rows(failures: Sequence[Failure]) -> list[int]:
    return sorted({row for failure in failures for row in failure.rows})
