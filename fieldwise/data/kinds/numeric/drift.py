"""The drift of a numeric field, from a summary of the train rows and one of the new rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.stats.cuts import running_total
from fieldwise.stats.drift_measures import SURPRISE, FieldSample, Measure, follows_the_day, psi, share_change
from fieldwise.stats.summary import Summary

PSI_BINS = 10
FLOAT32_EPSILON = 2.0**-23


def numeric_drift(field: NumericField, new: Summary, sample: FieldSample | None) -> dict[str, Measure]:
    old = field.summary
    missing_change = share_change(old.missing, old.count + old.missing, new.missing, new.count + new.missing)
    if follows_the_day(old.counts.tolist(), old.count, sample, new):
        return {"missing_change": missing_change}

    new = _snap_to_train_values(field, new)
    inner_edges = field.edges(PSI_BINS)[1:-1]
    return {
        "psi": psi(_histogram(old, inner_edges), _histogram(new, inner_edges)),
        "missing_change": missing_change,
        "out_of_range": _out_of_range(old, new),
        "quantile_distance": _quantile_distance(field, new),
    }


def _snap_to_train_values(field: NumericField, new: Summary) -> Summary:
    """Replace each new value with the train value from which it differs only by rounding to float32.

    Otherwise 0.1 as a float32 could lie outside the range of the train rows, or on the other side of their 0.1.
    """
    if not field.count:
        return new
    known = field.summary.values
    midpoints = known[:-1] / 2 + known[1:] / 2
    nearest = known[np.searchsorted(midpoints, new.values)]
    tolerance = np.minimum(FLOAT32_EPSILON * np.abs(nearest), field.spread / 1000)
    is_same = np.abs(new.values - nearest) <= tolerance
    return replace(new, values=np.where(is_same, nearest, new.values))


def _histogram(summary: Summary, inner_edges: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the rows in each bin, and then the missing rows."""
    rows_up_to = running_total(summary.counts)[np.searchsorted(summary.values, inner_edges, "right")]
    return np.append(np.diff(rows_up_to, prepend=0, append=summary.count), summary.missing)


def _out_of_range(old: Summary, new: Summary) -> Measure:
    if not old.count:
        return share_change(0, old.missing, new.count, new.count)
    is_outside = (new.values < old.values[0]) | (new.values > old.values[-1])
    return share_change(0, old.count, int(new.counts[is_outside].sum()), new.count)


class _Points(NamedTuple):
    """Some of a summary's points."""

    values: NDArray[np.float64]
    counts: NDArray[np.int64]

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def share_up_to(self, limits: NDArray[np.float64]) -> NDArray[np.float64]:
        return running_total(self.counts)[np.searchsorted(self.values, limits, "right")] / self.rows


def _points_except(summary: Summary, excluded: NDArray[np.float64]) -> _Points:
    is_kept = ~np.isin(summary.values, excluded)
    return _Points(summary.values[is_kept], summary.counts[is_kept])


def _quantile_distance(field: NumericField, new: Summary) -> Measure:
    """Return the largest gap between the two cumulative distributions: the Kolmogorov-Smirnov distance.

    A value that most train rows hold is left out, since it would hide any change in the others. PSI watches its share.
    """
    old = field.summary
    majority = old.values[old.counts * 2 > old.count] if field.varies else np.empty(0)
    old_points = _points_except(old, majority)
    new_points = _points_except(new, majority)
    if not old_points.rows or not new.count:
        return Measure()
    if not new_points.rows:
        # Only the majority's value is left. That may be chance if few other rows were to be expected.
        expected_rows = old_points.rows / old.count * new.count
        return Measure(1.0, chance=1.0 if expected_rows < 2 * SURPRISE else 0.0)

    values = np.concatenate([old_points.values, new_points.values])
    distance = np.abs(old_points.share_up_to(values) - new_points.share_up_to(values)).max()
    sampling_error = math.sqrt((SURPRISE + math.log(2)) / 2 * (1 / old_points.rows + 1 / new_points.rows))
    summary_error = old.error / old_points.rows + new.error / new_points.rows
    return Measure(float(distance), sampling_error + summary_error)
