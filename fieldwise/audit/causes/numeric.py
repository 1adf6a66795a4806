"""Why a numeric field's logged value is wrong, in any of its views."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fieldwise.audit.agreement import ROUNDINGS, Values, agrees
from fieldwise.audit.causes.cause import (
    DEFAULT_VALUE,
    LOST,
    MIN_PATTERN_ROWS,
    STALE,
    Cause,
    OtherStatistics,
    shift_cause,
)
from fieldwise.audit.findings import Check, Evidence
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import MissingRule
from fieldwise.data.kinds.numeric.views import RAW, numeric_view
from fieldwise.stats.statistics import Statistics

# What it means if a column holds one of these views in place of the other.
_MISTAKEN_VIEWS = {"z": "the z-score, not the input", "input": "centred, but not standardised"}
# A factor counts as a change of unit only if it is this far from 1 and from 0.
_LEAST_UNIT_CHANGE = 0.01
_LEAST_FACTOR = 1e-12
# How closely values must follow an explanation for which `agrees` has no tolerance.
_RELATIVE_TOLERANCE = 1e-5


def numeric_cause(
    stats: Statistics, check: Check, evidence: Evidence, other_statistics: OtherStatistics
) -> Cause | None:
    raw = np.array(evidence.raw, np.float64)
    logged = np.array(evidence.logged, np.float64)
    expected = np.array(evidence.expected, np.float64)
    return NumericMismatch(stats[check.field], check.view, raw, logged, expected).cause(other_statistics)


class _Moments(NamedTuple):
    """A view's transform, which is `(raw - mean) / deviation`."""

    mean: float
    deviation: float


class _Line(NamedTuple):
    """The straight line `logged = slope * (raw - centre) + at_center`."""

    slope: float
    at_center: float


@dataclass(frozen=True)
class NumericMismatch:
    """The wrong rows of one view of a numeric field."""

    field: NumericField
    view: str
    raw: Values
    logged: Values
    expected: Values

    def cause(self, other_statistics: OtherStatistics) -> Cause | None:
        if self.view == "missing":
            return Cause("mask", "the mask is wrong")
        if np.isnan(self.logged).all():
            return LOST
        raw_is_missing = np.isnan(numeric_view(self.field, RAW, self.raw))
        if raw_is_missing.all():
            return self._fill_cause()
        if self._was_narrowed():
            return Cause("narrowed", "narrowed to float32 too early, before the centre was subtracted")
        if self.view in ("input", "z") and self._is_near(self.raw):
            return Cause("unstandardised", "not standardised at all: it is the raw value")
        if self.view != RAW:
            cause = self._stale_cause(other_statistics)
            if cause:
                return cause
        if self.view == "bucket":
            return self._bucket_cause()
        if cause := self._mistaken_view_cause():
            return cause
        if len(self.logged) < MIN_PATTERN_ROWS or not np.isfinite(self.logged).all() or raw_is_missing.any():
            return None
        return self._unit_cause() or self._line_cause() or self._constant_cause()

    def _fill_cause(self) -> Cause:
        """Explain values that are logged where the raw value is missing."""
        if self._follows_from(np.zeros_like(self.raw)):
            return Cause("filled_zero", "missing filled with 0")
        without_sentinels = replace(self.field, rule=replace(self.field.rule, missing=MissingRule()))
        if self._follows_from(self.raw, without_sentinels):
            return Cause("sentinel", "a sentinel is taken for a value")
        if (self.logged == 0).all():
            return Cause("filled_zero", "missing filled with 0 after the transform")
        if self.view != "bucket" and len(self.logged) >= MIN_PATTERN_ROWS and self._is_near(self.logged[0]):
            return Cause("filled", f"missing filled with {self._implied_raw()[0]:.6g}")
        return Cause("filled", "missing filled with a value")

    def _was_narrowed(self) -> bool:
        """Tell whether the service rounded the raw value to float32 before it did anything else."""
        narrowed = self.raw.astype(np.float32)
        if self.view == RAW:
            return bool((narrowed == self.logged).all())
        if self.view == "bucket":
            inner_edges = self.field.bucket_edges[1:-1]
            possible_edges = (inner_edges, inner_edges.astype(np.float32))
            return any((np.searchsorted(edges, narrowed) == self.logged).all() for edges in possible_edges)
        # The centre or the mean may have been rounded too. If only that was, the error is a plain offset.
        allowed = ROUNDINGS / 2 * (np.abs(self.raw) + abs(self.field.mean))
        is_close = np.abs(self._implied_raw() - self.raw) <= allowed
        return bool(is_close.all() and (narrowed != self.raw).any() and self._fit_line() is None)

    def _stale_cause(self, other_statistics: OtherStatistics) -> Cause | None:
        for other in other_statistics():
            old_field = other.numeric.get(self.field.name)
            if old_field is None or not self._follows_from(self.raw, old_field):
                continue
            if self.view == "bucket":
                matching = "the edges"
            else:
                mean, deviation = self._moments(old_field)
                matching = f"the implied mean {self._format_mean(mean)} and deviation {deviation:.7g}"
            return Cause(STALE, f"{matching} match the stored statistics {other.id}")
        return None

    def _bucket_cause(self) -> Cause | None:
        if np.isin(self.raw, self.field.bucket_edges).all():
            return Cause("edge_side", "a value on an edge is put in the upper bin, not the lower")
        return shift_cause(self.logged, self.expected)

    def _mistaken_view_cause(self) -> Cause | None:
        for other_view, description in _MISTAKEN_VIEWS.items():
            if self.view not in (RAW, other_view) and self._is_near(numeric_view(self.field, other_view, self.raw)):
                return Cause("other_view", f"it is {description}")
        return None

    def _unit_cause(self) -> Cause | None:
        """Recognise raw values that were all multiplied by one factor."""
        raw = self.raw
        if not raw.any() or not (len(set(raw)) > 1 or self._field_has_two_values):
            return None
        factor = np.median((self._implied_raw() / raw)[raw != 0])
        if not (abs(factor - 1) > _LEAST_UNIT_CHANGE and abs(factor) > _LEAST_FACTOR):
            return None
        rounded = float(f"{factor:.4g}")
        if self._follows_from(raw * rounded) or self._is_near(numeric_view(self.field, self.view, raw * factor)):
            return Cause("unit", f"a unit change: the value is multiplied by {rounded:g}")
        return None

    def _line_cause(self) -> Cause | None:
        """Explain logged values that are a linear function of the raw ones."""
        line = self._fit_line()
        if line is None:
            return None
        if self.view == RAW:
            offset = np.median(self.logged - self.raw)
            if self._follows_from(self.raw + offset):
                return Cause("shifted", f"the values are off by {offset:+.10g}")
            intercept = line.at_center - line.slope * self.field.center
            return Cause("unit", f"a unit change: x became {line.slope:.6g} x {intercept:+.6g}")
        implied = _Moments(mean=self.field.center - line.at_center / line.slope, deviation=1 / line.slope)
        right = self._moments(self.field)
        return Cause(
            "other_moments",
            f"another mean or deviation: the log implies {self._format_mean(implied.mean)} and "
            f"{implied.deviation:.7g}, not {self._format_mean(right.mean)} and {right.deviation:.7g}; "
            "no stored statistics match",
        )

    def _constant_cause(self) -> Cause | None:
        """Explain many raw values that became one or two: a default, or the limits of clipping."""
        if len(set(self.logged)) > 2 or len(set(self.raw)) <= 2:
            return None
        center = numeric_view(self.field, self.view, np.array([self.field.center]))
        lies_between_center_and_expected = (self.logged - center) * (self.expected - self.logged) > 0
        if lies_between_center_and_expected.all():
            return Cause("clipped", "it is clipped")
        return DEFAULT_VALUE

    def _follows_from(self, raw: Values, field: NumericField | None = None) -> bool:
        """Tell whether the log holds what these raw values would give, by default under the bundle's statistics."""
        field = field or self.field
        return bool(agrees(field, self.view, raw, self.logged, numeric_view(field, self.view, raw)).all())

    def _is_near(self, values: Values | float) -> bool:
        floor = np.nan_to_num(1e-6 * np.nanmedian(np.abs(self.logged)))
        return bool(np.allclose(self.logged, values, rtol=_RELATIVE_TOLERANCE, atol=floor, equal_nan=True))

    def _fit_line(self) -> _Line | None:
        """Return the line on which all the rows lie, if there is one."""
        # Any two points lie on a line, which says something only if the field has no other values.
        needed = 2 if self._field_has_two_values else MIN_PATTERN_ROWS
        if len(set(self.raw)) < needed or len(set(self.logged)) < needed:
            return None
        if not np.isfinite(self.raw + self.logged).all():
            return None
        offsets = self.raw - self.field.center
        slope, at_mean = np.polyfit(offsets - offsets.mean(), self.logged, 1)
        line = _Line(float(slope), float(at_mean - slope * offsets.mean()))
        residuals = np.abs(line.slope * offsets + line.at_center - self.logged)
        rounding = 0 if self.view == RAW else ROUNDINGS * np.abs(self.logged)
        return line if (residuals <= _RELATIVE_TOLERANCE * np.ptp(self.logged) + rounding).all() else None

    @property
    def _field_has_two_values(self) -> bool:
        return len(self.field.summary.values) == 2

    def _moments(self, field: NumericField) -> _Moments:
        if self.view == "z":
            return _Moments(field.mean, field.scale)
        if self.view == "input":
            return _Moments(field.center, 1.0)
        return _Moments(0.0, 1.0)

    def _implied_raw(self) -> Values:
        """Return the raw values from which the right transform would give the logged ones."""
        mean, deviation = self._moments(self.field)
        return self.logged * deviation + mean

    def _format_mean(self, mean: float) -> str:
        """A mean that is far larger than the deviation, as of timestamps, needs more digits to be told apart."""
        return format(mean, ".7g" if abs(mean) < 100 * self.field.scale else ".12g")
