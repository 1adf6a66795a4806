"""The gates before training."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict

import pyarrow as pa
from great_expectations import expectations as gxe

from expectations.checkpoint import Verdict, complete, run_checkpoint
from expectations.limits import Limit, broken_limits, judge_limits
from fieldwise.gates.label_rates import RateCheck
from fieldwise.gates.leaks import LEAK_AUC
from fieldwise.shards.packed_from import KeyCounts
from fieldwise.shards.table import SPLITS, Shards


def judge_training_data(shards: Shards, splits: Collection[str], folder: str) -> Verdict:
    """`splits` are those that the config asks for."""
    limits = []
    for split in SPLITS:
        rows, positives = shards.rows[split], shards.positive_weight(split)
        if split in splits:
            remedy = "Check `split`, or set `split.test: 0` to do without" if split == "test" else "Check `split`"
            limits.append(Limit(f"{split}_rows", rows, 1, None, "split", f"{split} is empty. {remedy}"))
        if rows and split != "test":  # a test split of one label only lacks an AUC
            labels = (positives > 0) + (positives < shards.weight(split))
            problem = f"all {rows:,} {split} rows have the same label"
            if split == "train" and shards.keep_negatives < 1 and positives:
                problem += ", so no model could be better than predicting the mean. Raise `keep_negatives`"
            else:
                problem += ". Check `label`"
            limits.append(Limit(f"{split}_labels", labels, 2, 2, "label", problem))
    return judge_limits("training_data", limits, sum(shards.rows.values()), folder)


def judge_keys(counts: Sequence[KeyCounts], max_repeated: float, folder: str) -> Verdict:
    limits = []
    for count in counts:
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
        limits.append(Limit(f"keys_in_two_splits{suffix}", count.shared, 0, 0, "key", shared))
        limits.append(Limit(f"repeated_share{suffix}", count.repeats / rows, 0, max_repeated, "key", repeated))
    return judge_limits("keys", limits, sum(count.keys + count.repeats for count in counts), folder)


def judge_leaks(aucs: Mapping[str, float], allowed: Collection[str], rows: int, folder: str) -> Verdict:
    """`aucs` has each field's AUC alone."""
    names = list(aucs)
    limits = [1.0 if name in allowed else LEAK_AUC for name in names]
    table = pa.table({"field": names, "auc_alone": list(aucs.values()), "limit": limits})
    within_limit = gxe.ExpectColumnPairValuesAToBeGreaterThanB(
        column_A="limit", column_B="auc_alone", or_equal=True, description="gives the label away"
    )
    failures = run_checkpoint("leaks", table, [*complete(len(names), ["auc_alone"]), within_limit], folder)
    causes = {
        name: f"alone gives the label away, with an AUC of {aucs[name]:.3f}. Take it out of the fields, or, if it is "
        "known before the label is, list it under `gates.allow_leaks`"
        for name in (names[index] for failure in failures for index in failure.lines)
    }
    return Verdict.of(failures, causes, broken_limits(failures, []), rows, folder)


def judge_label_rates(checks: Sequence[RateCheck], folder: str) -> Verdict:
    table = pa.Table.from_pylist([asdict(check) | {"day": check.day or "all"} for check in checks])
    suite = [
        gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A=upper, column_B=lower, or_equal=True, description=problem)
        for upper, lower, problem in (("rate", "low", "has too few positives"), ("high", "rate", "has too many"))
    ]
    counted = complete(len(checks), ["rate", "low", "high"])
    failures = run_checkpoint("label_rate", table, [*counted, *suite], folder)
    causes = broken_limits(failures, [])
    if failed := sorted({index for failure in failures for index in failure.lines}):
        causes["(label_rate)"] = "; ".join(_unusual_rate(checks[index]) for index in failed)
    return Verdict.of(failures, {}, causes, sum(check.rows for check in checks), folder)


def _unusual_rate(check: RateCheck) -> str:
    rate, expected, low, high = (f"{100 * share:.3g}%" for share in (check.rate, check.expected, check.low, check.high))
    if check.day:
        return f"{check.day} has a label rate of {rate}, where recent days suggest {expected} ({low} to {high})"
    return f"the train rows have a label rate of {rate}, and the current model's had {expected} ({low} to {high} pass)"
