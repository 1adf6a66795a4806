"""Name the likely cause of a mismatch: the first explanation that fits every row of the evidence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldwise.audit.findings import ROUNDINGS, Evidence, Values, agrees
from fieldwise.errors import listing
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import MissingRule
from fieldwise.stats.views import RAW, SCORE, STATS_ID, numeric_view
from fieldwise.stats.vocabulary import MISSING_ID, UNSEEN_ID

# A pattern in fewer rows may be chance, and a number taken from them would give a row's value away.
MIN_PATTERN_ROWS = 3


@dataclass(frozen=True)
class Cause:
    code: str
    text: str


UNKNOWN = Cause("unknown", "")
_LOST = Cause("lost", "it is missing where there is a value")
_FILLED_CATEGORY = Cause("filled", "missing filled with a category")
_DEFAULT = Cause("constant", "it holds a default value")


def find_cause(
    stats: Statistics, name: str, view: str, evidence: Evidence, stored: Callable[[], Sequence[Statistics]]
) -> Cause:
    """`stored` gives the other statistics that a service may have been given."""
    if view == STATS_ID:
        return Cause("stale", f"the log names {listing(sorted(set(evidence.found)))}, but the bundle has {stats.id!r}")
    if evidence.twin:
        return Cause("swapped", f"swapped with {evidence.twin!r}, whose values it holds")
    if view == RAW and name in stats.categorical:
        return next(_token_causes(evidence.found, evidence.expected), UNKNOWN)
    found, expected = np.array(evidence.found, np.float64), np.array(evidence.expected, np.float64)
    if view == SCORE:
        causes = _score_causes(found, expected)
    elif name in stats.categorical:
        causes = _id_causes(name, evidence.given, found, expected, stored)
    else:
        causes = _Numbers(stats[name], view, np.array(evidence.given, np.float64), found, expected).causes(stored)
    with np.errstate(all="ignore"):
        return next(causes, UNKNOWN)


def _score_causes(found: Values, expected: Values) -> Iterator[Cause]:
    logits = np.log(expected / (1 - expected))
    if np.isnan(found).all():
        yield Cause("lost", "no score was logged")
    if np.allclose(found, logits, 1e-3, 1e-4):
        yield Cause("logit", "it is the logit, not the probability")
    if np.allclose(found, 1 - expected, atol=1e-5):
        yield Cause("inverted", "it is the probability of the other label")
    shifts = np.log(found / (1 - found)) - logits
    if len(found) >= MIN_PATTERN_ROWS and np.ptp(shifts) < 0.01 * abs(np.median(shifts)):
        factor = np.exp(np.median(shifts))
        yield Cause("odds", f"its odds are {factor:.4g} times the right ones, as from a wrong sampling correction")


def _token_causes(found: list[str], expected: list[str]) -> Iterator[Cause]:
    if not any(found):
        yield _LOST
    if not any(expected):
        yield _FILLED_CATEGORY
    if [token.casefold() for token in found] == [token.casefold() for token in expected]:
        yield Cause("case", "it is spelt with other capitals")
    if len(set(found)) == 1 and len(set(expected)) >= MIN_PATTERN_ROWS:
        yield _DEFAULT
    if all(re.fullmatch(r"-?[0-9]{1,40}", token) for token in [*found, *expected]):
        # As Python's integers, since ids may be too long for a float.
        logged_ids, expected_ids = (np.array(list(map(int, tokens)), object) for tokens in (found, expected))
        if (logged_ids != expected_ids).all():
            yield from _shift_cause(logged_ids, expected_ids)


def _id_causes(
    name: str, tokens: list[str], found: Values, expected: Values, stored: Callable[[], Sequence[Statistics]]
) -> Iterator[Cause]:
    if (found == MISSING_ID).all():
        yield _LOST
    if (expected == MISSING_ID).all():
        yield _FILLED_CATEGORY
    for other in stored() if (found != UNSEEN_ID).any() else ():
        if name in other.categorical and (other.categorical[name].ids_of(tokens) == found).all():
            yield Cause("stale", f"the ids match the stored statistics {other.id}")
    if (found == UNSEEN_ID).all():
        yield Cause("unseen", "known categories count as unseen, as with an older vocabulary or another spelling")
    yield from _shift_cause(found, expected)


def _shift_cause(found: Values, expected: Values) -> Iterator[Cause]:
    if len(set(expected)) > 1 and len(shifts := set(found - expected)) == 1:
        shift = shifts.pop()
        yield Cause("shifted", f"the ids are off by {shift:{'+d' if isinstance(shift, int) else '+g'}}")


@dataclass(frozen=True)
class _Numbers:
    field: NumericField
    view: str
    raw: Values
    found: Values
    expected: Values

    def fits(self, raw: Values, field: NumericField | None = None) -> bool:
        """Whether the log holds what these other raw values, or other statistics, would give."""
        field = field or self.field
        return bool(agrees(field, self.view, raw, self.found, numeric_view(field, self.view, raw)).all())

    def near(self, values: Values | float) -> bool:
        floor = 1e-6 * np.nanmedian(np.abs(self.found))
        return bool(np.allclose(self.found, values, 1e-5, np.nan_to_num(floor), equal_nan=True))

    def causes(self, stored: Callable[[], Sequence[Statistics]]) -> Iterator[Cause]:
        field, view, raw, found = self.field, self.view, self.raw, self.found
        is_missing = np.isnan(numeric_view(field, RAW, raw))
        if view == "missing":
            yield Cause("mask", "the mask is wrong")
        if np.isnan(found).all():
            yield _LOST
        if is_missing.all():
            yield from self._fill_causes()
        if self._was_narrowed():
            yield Cause("narrowed", "narrowed to float32 too early, before the centre was subtracted")
        if view in ("input", "z") and self.near(raw):
            yield Cause("unstandardised", "not standardised at all: it is the raw value")
        for other in stored() if view != RAW else ():
            if (old := other.numeric.get(field.name)) and self.fits(raw, old):
                yield Cause("stale", f"{self._describe(old)} match the stored statistics {other.id}")
        if view == "bucket":
            if np.isin(raw, field.bucket_edges).all():
                yield Cause("edge_side", "a value on an edge is put in the upper bin, not the lower")
            yield from _shift_cause(found, self.expected)
            return
        for other_view, text in (("z", "the z-score, not the input"), ("input", "centred, but not standardised")):
            if view not in (RAW, other_view) and self.near(numeric_view(field, other_view, raw)):
                yield Cause("other_view", f"it is {text}")
        if len(found) >= MIN_PATTERN_ROWS and np.isfinite(found).all() and not is_missing.any():
            yield from self._pattern_causes()

    def _describe(self, old: NumericField) -> str:
        if self.view == "bucket":
            return "the edges"
        mean, deviation = self._moments(old)
        return f"the implied mean {self._spell(mean)} and deviation {deviation:.7g}"

    def _moments(self, field: NumericField) -> tuple[float, float]:
        """What this view subtracts, and divides by."""
        return {RAW: (0.0, 1.0), "input": (field.center, 1.0), "z": (field.mean, field.scale)}[self.view]

    def _spell(self, value: float) -> str:
        """With the digits that tell two means of timestamps apart."""
        return format(value, ".7g" if abs(value) < 100 * self.field.scale else ".12g")

    def _implied_raw(self) -> Values:
        mean, deviation = self._moments(self.field)
        return self.found * deviation + mean

    def _fill_causes(self) -> Iterator[Cause]:
        if self.fits(np.zeros_like(self.raw)):
            yield Cause("filled_zero", "missing filled with 0")
        if self.fits(self.raw, replace(self.field, rule=replace(self.field.rule, missing=MissingRule()))):
            yield Cause("sentinel", "a sentinel is taken for a value")
        if (self.found == 0).all():
            yield Cause("filled_zero", "missing filled with 0 after the transform")
        if self.view != "bucket" and len(self.found) >= MIN_PATTERN_ROWS and self.near(self.found[0]):
            yield Cause("filled", f"missing filled with {self._implied_raw()[0]:.6g}")
        yield Cause("filled", "missing filled with a value")

    def _was_narrowed(self) -> bool:
        narrowed = self.raw.astype(np.float32)
        if self.view == "bucket":
            edges = self.field.bucket_edges[1:-1]
            return any(
                (np.searchsorted(own, narrowed) == self.found).all() for own in (edges, edges.astype(np.float32))
            )
        if self.view == RAW:
            return bool((narrowed == self.found).all())
        # The centre or the mean may have been rounded too. With no raw value rounded, it is a plain offset.
        is_close = np.abs(self._implied_raw() - self.raw) <= ROUNDINGS / 2 * (np.abs(self.raw) + abs(self.field.mean))
        return bool(is_close.all() and (narrowed != self.raw).any() and not self._is_line())

    def _line(self) -> tuple[float, float]:
        """The slope, and the value at the field's centre."""
        offsets = self.raw - self.field.center
        slope, at_mean = np.polyfit(offsets - offsets.mean(), self.found, 1)
        return float(slope), float(at_mean - slope * offsets.mean())

    def _is_line(self) -> bool:
        # Any two values lie on a line, which says something only if the field has no others.
        needed = 2 if len(self.field.summary.values) == 2 else MIN_PATTERN_ROWS
        if len(set(self.raw)) < needed or len(set(self.found)) < needed:
            return False
        if not np.isfinite(self.raw + self.found).all():
            return False
        slope, level = self._line()
        misses = np.abs(slope * (self.raw - self.field.center) + level - self.found)
        return bool((misses <= 1e-5 * np.ptp(self.found) + (self.view != RAW) * ROUNDINGS * np.abs(self.found)).all())

    def _pattern_causes(self) -> Iterator[Cause]:
        field, raw, found = self.field, self.raw, self.found
        factor = np.median((self._implied_raw() / raw)[raw != 0]) if raw.any() else np.nan
        is_varied = len(set(raw)) > 1 or len(field.summary.values) == 2
        if is_varied and abs(factor - 1) > 0.01 and abs(factor) > 1e-12:
            rounded = float(f"{factor:.4g}")
            if self.fits(raw * rounded) or self.near(numeric_view(field, self.view, raw * factor)):
                yield Cause("unit", f"a unit change: the value is multiplied by {rounded:g}")
        if self._is_line():
            slope, level = self._line()
            if self.view == RAW and self.fits(raw + (offset := np.median(found - raw))):
                yield Cause("shifted", f"the values are off by {offset:+.10g}")
            if self.view == RAW:
                yield Cause("unit", f"a unit change: x became {slope:.6g} x {level - slope * field.center:+.6g}")
            mean, deviation = self._moments(field)
            yield Cause(
                "other_moments",
                f"another mean or deviation: the log implies {self._spell(field.center - level / slope)} and "
                f"{1 / slope:.7g}, not {self._spell(mean)} and {deviation:.7g}; no stored statistics match",
            )
        if len(set(found)) <= 2 < len(set(raw)):
            middle = numeric_view(field, self.view, np.array([field.center]))
            is_drawn_in = ((found - middle) * (self.expected - found) > 0).all()
            yield Cause("clipped", "it is clipped") if is_drawn_in else _DEFAULT
