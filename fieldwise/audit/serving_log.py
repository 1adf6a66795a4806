"""Check a block of a serving log: everything in it must follow from its own raw values."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.audit.agreement import Values
from fieldwise.audit.findings import Check
from fieldwise.audit.log_columns import LogColumns
from fieldwise.audit.tally import Tally, ViewValues
from fieldwise.data.categories import to_text
from fieldwise.data.columns import Column, is_text
from fieldwise.data.kinds.categorical.kind import ID
from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, MISSING_ID
from fieldwise.data.kinds.numeric.rule import SHORT_FLOATS
from fieldwise.data.kinds.numeric.views import numeric_view
from fieldwise.data.kinds.row_texts import row_texts
from fieldwise.data.numbers import to_numbers
from fieldwise.data.times import parse_times
from fieldwise.errors import InputError
from fieldwise.serving.scorer import Scorer
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID

SCORE_ROUNDING = 1e-6  # a score that is logged to six decimals is still right
_UNSEEN_TOKEN = "\uffff"  # Unicode assigns no character to this code, so no vocabulary has it

Block = Mapping[str, Column]


def restore_types(block: pa.Table, offline_types: Mapping[str, pa.DataType]) -> pa.Table:
    """Give columns of a CSV or JSON log back what text loses: that 40.7 was a float32, or that a key was a time."""
    columns = dict(zip(block.column_names, block.columns, strict=True))
    for name, offline_type in offline_types.items():
        if offline_type in SHORT_FLOATS:
            columns[name] = pa.array(to_numbers(columns[name], name)).cast(offline_type, safe=False)
        elif pa.types.is_timestamp(offline_type) and is_text(columns[name]):
            columns[name] = parse_times(columns[name], name).cast(pa.timestamp("us"))
    return pa.table(columns)


def check_block(
    tally: Tally, scorer: Scorer, columns: LogColumns, block: Block, keys: Column, score_tolerance: float
) -> None:
    """Add the block's mismatches to `tally`. A wrong score is counted only in rows where nothing else is wrong."""
    stats = tally.stats
    raw = {name: block[column] for name, column in columns.raw.items()}
    is_wrong = np.zeros(len(keys), bool)
    for values in _view_values(stats, columns, block, raw):
        is_wrong |= tally.compare(values, keys)
    for check, column in columns.further_views(stats).items():
        logged_view = _read_view(block[column], column, stats.kind_of(check.field).views[check.view])
        is_wrong |= _check_further_view(tally, check, keys, raw[check.field], logged_view)

    if columns.stats_id:
        logged_ids = to_text(block[columns.stats_id], columns.stats_id).to_numpy(zero_copy_only=False)
        is_stale = (logged_ids != stats.id) & (logged_ids != "")
        tally.record(STATS_ID, keys, is_stale, logged_ids, np.full(len(logged_ids), stats.id, object))
        is_wrong |= is_stale

    if columns.score:
        for name, column in columns.stand_ins.items():
            raw[name] = _implied_raw(stats, name, to_numbers(block[column], column))
        logged = to_numbers(block[columns.score], columns.score)
        expected = scorer.predict(pa.table(raw))
        score_is_wrong = ~_scores_agree(logged, expected, score_tolerance)
        tally.record(SCORE, keys, score_is_wrong & ~is_wrong, logged, expected)


def _view_values(stats: Statistics, columns: LogColumns, block: Block, raw: Block) -> Iterator[ViewValues]:
    """Yield each logged view of the numeric and the categorical fields, beside what the `raw` columns give."""
    numeric = {name: field for name, field in stats.numeric.items() if name in raw}
    categorical = {name: vocabulary for name, vocabulary in stats.categorical.items() if name in raw}
    numbers = {name: field.rule.missing.raw_numbers(raw[name], columns.raw[name]) for name, field in numeric.items()}
    for view, column_of in columns.views.items():
        logged = {
            name: to_numbers(block[column], column) for name, column in column_of.items() if name not in stats.further
        }
        if not logged:
            continue
        if view == ID:
            yield ViewValues(
                view=view,
                raw={name: vocabulary.texts(raw[name]) for name, vocabulary in categorical.items()},
                logged={name: np.where(np.isnan(ids), MISSING_ID, ids) for name, ids in logged.items()},
                expected={name: vocabulary.ids(raw[name]) for name, vocabulary in categorical.items()},
            )
        else:
            expected = {name: numeric_view(field, view, numbers[name]) for name, field in numeric.items()}
            yield ViewValues(view, numbers, logged, expected)


def _read_view(column: Column, name: str, view_type: pa.DataType) -> Column:
    """Convert a logged column to the type of its view."""
    if column.null_count == len(column):  # a file may give such a column any type
        return pa.nulls(len(column), view_type)
    try:
        return column.cast(view_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise InputError(
            f"Column {name!r} holds {column.type}, which cannot be read as {view_type}. Log it with that type, or set "
            "it to null under `audit.rename`."
        ) from None


def _check_further_view(tally: Tally, check: Check, keys: Column, raw: Column, logged: Column) -> NDArray[np.bool_]:
    """Count the mismatches in one view of a field of a further kind, and tell for each row whether it has one."""
    kind = tally.stats.kind_of(check.field)
    field = tally.stats.fitted[check.field]
    expected = kind.view(field, check.view, raw)
    is_wrong = ~kind.view_agrees(field, check.view, logged, expected)
    raw_texts = row_texts(kind.in_one_type(field, raw))
    tally.record_check(check, keys, is_wrong, raw_texts, row_texts(logged), row_texts(expected))
    return is_wrong


def _scores_agree(logged: Values, expected: Values, tolerance: float) -> NDArray[np.bool_]:
    """Allow the logit an error of `tolerance * max(1, |logit|)`. The probability p moves `p * (1 - p)` times as far."""
    logit_sizes = np.abs(np.log(expected.clip(1e-300) / (1 - expected).clip(1e-16)))
    allowed = tolerance * logit_sizes.clip(1) * expected * (1 - expected) + SCORE_ROUNDING
    return np.asarray(np.abs(logged - expected) <= allowed)


def _implied_raw(stats: Statistics, name: str, model_inputs: Values) -> Column:
    """Return raw values from which the transform would give these inputs or ids."""
    if name in stats.numeric:
        return pa.array(model_inputs.astype(np.float64) + stats[name].center)
    token_of = dict(enumerate(stats.categorical[name].tokens, FIRST_ID))
    token_of[MISSING_ID] = ""
    ids = np.nan_to_num(model_inputs, nan=MISSING_ID).tolist()
    return pa.array([token_of.get(id_, _UNSEEN_TOKEN) for id_ in ids])
