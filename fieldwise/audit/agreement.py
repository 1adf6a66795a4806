"""When a logged number counts as equal to the expected one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.views import RAW

Values = NDArray[Any]

# The relative error of four float32 roundings.
ROUNDINGS = 4 * 2.0**-23
# An error below this share of a field's spread does the model no harm.
HARMLESS_SHARE = 1e-5
# The views that hold measurements. All others hold whole numbers, which must match exactly.
_CONTINUOUS_VIEWS = (RAW, "input", "z")


def tolerance(field: NumericField, view: str, raw: Values, expected: Values) -> Values:
    """Return how far each logged value may lie from `expected`, in the view's units.

    A service may round to float32 at three points: the raw value and the mean before it subtracts them, their
    difference, and the result. The first is allowed only as far as it is harmless.
    """
    if view == "z":
        subtracted = field.mean
        divisor = field.scale
        spread = field.scale
    else:
        subtracted = field.center
        divisor = 1
        spread = field.spread
    raw = np.where(np.isfinite(raw), raw, 0).astype(np.float64)
    before_subtracting = np.minimum(ROUNDINGS * (np.abs(raw) + abs(subtracted)), HARMLESS_SHARE * spread)
    of_difference = ROUNDINGS * (np.abs(raw - field.center) + spread)
    of_result = 0 if view == RAW else ROUNDINGS * np.abs(expected)
    return of_result + (of_difference + before_subtracting) / divisor


def agrees(field: NumericField | None, view: str, raw: Values, logged: Values, expected: Values) -> NDArray[np.bool_]:
    """Tell for each row whether the logged value is right. `field` is None for ids and hashes.

    Every test is for agreement rather than for a difference, so that a NaN or an infinity cannot pass for a number.
    """
    is_equal = (logged == expected) | (np.isnan(logged) & np.isnan(expected))
    if field is None or view not in _CONTINUOUS_VIEWS or is_equal.all():
        return np.asarray(is_equal)
    with np.errstate(invalid="ignore", over="ignore"):
        is_close = np.abs(logged - expected) <= tolerance(field, view, raw, expected)
    return np.asarray(is_equal | is_close)
