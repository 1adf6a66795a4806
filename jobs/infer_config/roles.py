"""The label's values, the split, the key and the fields."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.config.settings import SplitSettings
from fieldwise.data.columns import is_text
from fieldwise.data.label import USUAL, Label
from fieldwise.data.split import TRAIN, VALID, Split
from fieldwise.errors import InputError, listing
from fieldwise.gates.leaks import LEAK_AUC, auc_alone
from fieldwise.shards.table import SPLITS
from jobs.infer_config.dialect import Guesses
from jobs.infer_config.kinds import ColumnLook
from jobs.infer_config.sample import Sample

VALID_SHARES, TEST_SHARES = (0.1, 0.2, 0.3, 0.4), (0.1, 0.2, 0.3)


@dataclass
class Roles:
    top: Guesses = field(default_factory=Guesses)  # the label, the key and the split
    numeric: dict[str, str] = field(default_factory=dict)  # each with a remark, or ""
    categorical: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    leaks: list[str] = field(default_factory=list)
    sentinels: dict[str, list[float]] = field(default_factory=dict)


def guess_roles(sample: Sample, looks: Sequence[ColumnLook]) -> Roles:
    roles = Roles()
    labels = _add_label(roles.top, sample).read(sample.rows)
    looks = [look for look in looks if look.name != sample.label]
    ids = [look for look in looks if look.kind[0] == "id" and look.is_unique and not look.is_named_as_time]
    if key := next((look for look in ids if look.is_named_as_id), ids[0] if ids else None):
        roles.top.add("key", [key.name], "a different value in every row; it is carried into scores")
    used = _add_split(roles.top, sample, looks, labels, key.name if key else None)

    for look in (look for look in looks if look is not key and look.name != used):
        kind, remark = look.kind
        if kind not in ("numeric", "categorical"):
            roles.left_out[look.name] = remark
            continue
        (roles.numeric if kind == "numeric" else roles.categorical)[look.name] = remark
        if kind == "numeric" and (found := look.possible_sentinels()):
            roles.sentinels[look.name] = found
        values = look.numbers if kind == "numeric" else look.places
        if auc_alone(values, labels, is_numeric=kind == "numeric") > LEAK_AUC:
            roles.leaks.append(look.name)
    if not (fields := len(roles.numeric) + len(roles.categorical)):
        raise InputError(
            f"No column can be a field. Left out: {listing(f'{n} ({why})' for n, why in roles.left_out.items())}."
        )
    for name in roles.leaks:
        own, remark = roles.numeric if name in roles.numeric else roles.categorical, "all but equals the label: a leak?"
        own[name] = remark
        if len(roles.leaks) < fields:
            roles.left_out[name] = own.pop(name)
            roles.sentinels.pop(name, None)
    if len(roles.leaks) == fields:
        roles.top.add("gates", {"allow_leaks": roles.leaks}, "no other column can be a field")
    return roles


def _add_label(top: Guesses, sample: Sample) -> Label:
    name, counts = sample.label, Counter[str]()
    for value, count in sample.labels.items():
        counts[next((known for known in counts if known.lower() == value.lower()), value)] += count
    if "" in counts:
        raise InputError(
            f"{counts['']:,} of {sample.rows_read:,} rows have no value for the label {name!r}. Remove them, or write "
            "the config by hand and leave them out with `source.where`."
        )
    usual = {USUAL.get(value.lower()) for value in counts} == {0, 1}
    if len(counts) != 2 and not usual:
        found = f"only {next(iter(counts))!r}" if len(counts) == 1 else f"{len(counts):,} or more: {listing(counts)}"
        raise InputError(f"A label has two values, but {name!r} has {found}. Choose another --label, or recode it.")
    top.add("label", name)
    if usual:
        return Label(name)
    (negative, _), (positive, rows) = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    reason = f"the rarer value, in {rows / sample.rows_read:.1%} of the rows; swap them if wrong"
    if set(counts) == {"0,0", "1,0"}:
        negative, positive, reason = "0,0", "1,0", ""
    top.add("positive", positive, reason)
    top.add("negative", negative)
    return Label(name, (positive,), (negative,))


def _add_split(
    top: Guesses, sample: Sample, looks: Sequence[ColumnLook], labels: NDArray[Any], key: str | None
) -> str | None:
    """The first that leaves both labels in train and in valid. Returns the column that it takes, if any."""
    for settings, reason in _splits(sample, looks, key):
        checked = SplitSettings.model_validate(settings)
        named = checked.column or checked.time
        sides = Split.undated(checked, [key] if key else [], sample.label, sample.rows.column_names).assign(sample.rows)
        has_both = all(len(np.unique(labels[sides == side])) == 2 for side in (TRAIN, VALID))
        if checked.column or (has_both and (sides > VALID).any()):
            top.add("split", settings, reason)
            return named
    raise InputError(
        f"{sample.rows_read:,} rows are too few or too alike to leave both labels in train and in valid. Add rows; "
        "or, since equal rows go to the same side, a column `id` that numbers them."
    )


def _splits(sample: Sample, looks: Sequence[ColumnLook], key: str | None) -> list[tuple[dict[str, Any], str]]:
    splits: list[tuple[dict[str, Any], str]] = []
    for look in (look for look in looks if is_text(look.column) and len(look.tokens) < 10):
        if set(SPLITS[:2]) <= (values := {own.lower() for own in look.tokens.to_pylist()}) <= set(SPLITS):
            splits.append(({"column": look.name} | ({} if "test" in values else {"test": 0}), "it names the splits"))
    for look in (look for look in looks if look.kind[0] == "time" and look.is_named_as_time and sample.is_whole):
        if starts := _time_boundaries(look):
            settings = {"time": look.name, "valid_from": starts[0], "test_from": starts[1]}
            splits.append((settings, "the newest fifth is held out, as a model meets the future"))
    hashed = "the key" if key else "each row's contents"
    return splits + [
        ({"valid": valid, "test": test}, f"by a hash of {hashed}") for test in TEST_SHARES for valid in VALID_SHARES
    ]


def _time_boundaries(look: ColumnLook) -> list[Any] | None:
    if (times := look.times) is not None:
        seconds = np.quantile(times // 1_000_000, [0.8, 0.9], method="higher").tolist()
        starts: list[Any] = [f"{datetime.fromtimestamp(own, UTC):%Y-%m-%dT%H:%M:%SZ}" for own in seconds]
    elif look.is_time_as_number and np.isfinite(look.numbers).all():
        starts = np.quantile(look.numbers, [0.8, 0.9], method="higher").astype(np.int64).tolist()
    else:
        return None
    return starts if starts[0] < starts[1] else None
