"""The gate before training."""

from collections.abc import Collection

from expectations.checkpoint import Verdict
from expectations.limits import Limit, judge_limits
from fieldwise.shards import SPLITS, Shards


def judge_training_data(shards: Shards, splits: Collection[str], shared_keys: int, folder: str) -> Verdict:
    """`splits` are those that the config asks for."""
    problem = f"{shared_keys:,} keys occur in two splits, so held-out rows are not new. Remove them, or correct `key`"
    limits = [Limit("keys_in_two_splits", shared_keys, 0, 0, "key", problem)]
    for split in SPLITS:
        rows, positives = shards.rows[split], shards.positive_weight(split)
        if split in splits:
            remedy = "Check `split`, or set `split.test: 0` to do without" if split == "test" else "Check `split`"
            limits.append(Limit(f"{split}_rows", rows, 1, None, "split", f"{split} is empty. {remedy}"))
        if rows and split != "test":  # a test split of one label only lacks an AUC
            labels, problem = (positives > 0) + (positives < shards.weight(split)), f"all {rows:,} {split} rows have"
            limits.append(Limit(f"{split}_labels", labels, 2, 2, "label", f"{problem} the same label. Check `label`"))
    return judge_limits("training_data", limits, sum(shards.rows.values()), folder)
