"""A cause, and the explanations that apply to more than one kind of field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fieldwise.audit.agreement import Values
from fieldwise.stats.statistics import Statistics

# A pattern in fewer rows may be chance, and a number derived from them would reveal a row's value.
MIN_PATTERN_ROWS = 3

# Loads the stored statistics other than the bundle's, which a service may still be using. It is called only if needed.
OtherStatistics = Callable[[], Sequence[Statistics]]


@dataclass(frozen=True)
class Cause:
    code: str  # for programs
    text: str  # for people


STALE = "stale"  # the code of every cause that lies in old statistics
LOST = Cause("lost", "it is missing where there is a value")
DEFAULT_VALUE = Cause("constant", "it holds a default value")


def shift_cause(logged: Values, expected: Values) -> Cause | None:
    """Recognise ids that are all off by the same number."""
    if len(set(expected)) < 2:
        return None
    shifts = set(logged - expected)
    if len(shifts) != 1:
        return None
    shift = shifts.pop()
    number_format = "+d" if isinstance(shift, int) else "+g"
    return Cause("shifted", f"the ids are off by {shift:{number_format}}")
