"""The types of value that several sections use, with the spellings that each accepts."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

_EARLIEST_DAY = date(1971, 1, 1)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    """YAML reads an unquoted `true` as a boolean, so turn that back into text."""
    return str(value) if isinstance(value, bool) else value


def _as_day(value: Any) -> date:
    """Read a day from its text. Pydantic would take 20260108 for a number of seconds."""
    return date.fromisoformat(str(value))


def _as_moment(value: Any) -> Any:
    """Turn a date or its text into a time with a zone, which is UTC unless one is given. A number stays a number."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"{value!r} is no ISO date or time. Write it as 2026-01-08 or as a number.") from None
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC)
    if isinstance(value, date):
        return datetime.combine(value, time(), UTC)
    return value


type OneOrMore[T] = Annotated[list[T], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_as_text)]
Day = Annotated[date, BeforeValidator(_as_day), Field(ge=_EARLIEST_DAY)]
Moment = Annotated[float | datetime | None, BeforeValidator(_as_moment)]
Format = Literal["delta", "parquet", "csv", "json"]
Limit = Annotated[float, Field(gt=0)] | None
Allowance = Annotated[float, Field(ge=0)] | None  # a limit that may also be 0
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
