"""Guess which column is the key, which columns become fields, and which are left out."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fieldwise.errors import InputError, listing
from fieldwise.gates.leaks import LEAK_AUC, auc_alone
from jobs.infer_config.guesses import FieldGuesses, GateKeys, Guess
from jobs.infer_config.kinds import GuessedColumn, Kind
from jobs.infer_config.profile import ColumnProfile

SENTINEL_DISTANCE = 5  # a sentinel is more than this many times as large as the value next to it
_LEAK_REMARK = "all but equals the label: a leak?"


def guess_key(columns: Sequence[GuessedColumn]) -> Guess[list[str]] | None:
    """Choose a column that has a different id in every row, preferring one that is named as an id."""
    candidates = [
        column.profile
        for column in columns
        if column.kind is Kind.ID and column.profile.is_unique and not column.profile.is_named_as_time
    ]
    if not candidates:
        return None
    named_as_ids = [profile for profile in candidates if profile.is_named_as_id]
    key = named_as_ids[0] if named_as_ids else candidates[0]
    return Guess([key.name], "a different value in every row; it is carried into scores")


def guess_fields(columns: Sequence[GuessedColumn], labels: NDArray[np.float32]) -> FieldGuesses:
    """Make a field of each numeric or categorical column, unless it tells the label alone."""
    usable = []
    left_out = {}
    for column in columns:
        if column.kind in (Kind.NUMERIC, Kind.CATEGORICAL):
            usable.append(column)
        else:
            left_out[column.name] = column.remark
    if not usable:
        reasons = listing(f"{name} ({remark})" for name, remark in left_out.items())
        raise InputError(f"No column can be a field. Left out: {reasons}.")

    leaks = [column.name for column in usable if _tells_the_label(column, labels)]
    keeps_leaks = len(leaks) == len(usable)
    numeric = {}
    categorical = {}
    sentinels = {}
    for column in usable:
        is_leak = column.name in leaks
        remark = _LEAK_REMARK if is_leak else column.remark
        if is_leak and not keeps_leaks:
            left_out[column.name] = remark
        elif column.kind is Kind.CATEGORICAL:
            categorical[column.name] = remark
        else:
            numeric[column.name] = remark
            if values := _possible_sentinels(column.profile):
                sentinels[column.name] = values
    gates = Guess(GateKeys(allow_leaks=leaks), "no other column can be a field") if keeps_leaks else None
    return FieldGuesses(numeric, categorical, left_out, leaks, sentinels, gates)


def _tells_the_label(column: GuessedColumn, labels: NDArray[np.float32]) -> bool:
    is_numeric = column.kind is Kind.NUMERIC
    values = column.profile.numbers if is_numeric else column.profile.token_indices
    return auc_alone(values, labels, is_numeric=is_numeric) > LEAK_AUC


def _possible_sentinels(profile: ColumnProfile) -> list[float]:
    """Return the smallest or the largest value if it is all nines, such as -999, and far from the next value."""
    values = np.unique(profile.finite_numbers)
    if len(values) < 3:
        return []
    sentinels = []
    for extreme, neighbour in ((values[0], values[1]), (values[-1], values[-2])):
        is_all_nines = re.fullmatch("9{3,}", f"{abs(extreme):.15g}")
        if is_all_nines and abs(extreme) > SENTINEL_DISTANCE * abs(neighbour):
            sentinels.append(float(extreme))
    return sentinels
