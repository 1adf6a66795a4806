"""The sections that divide rows into train, validation and test rows, or select them by time."""

import re
from datetime import date, datetime
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator, model_validator

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.values import Allowance, Day, Moment, OneOrMore, Share
from fieldwise.errors import did_you_mean

MAX_DAYS = 400

# The keys of each way to split.
_COLUMN_KEYS = {"column"}
_TIME_KEYS = {"time", "valid_from", "test_from"}
_HASH_KEYS = {"hash", "valid", "test"}

_NUMBER = re.compile(r"-?\d+(\.\d*)?")


def _check_order(first_key: str, first: Moment, second_key: str, second: Moment) -> None:
    if first is None or second is None:
        return
    if isinstance(first, float) != isinstance(second, float):
        raise ValueError(f"`{first_key}` and `{second_key}` must both be times or both be numbers.")
    if first >= second:  # type: ignore[operator]
        raise ValueError(f"`{first_key}` must come before `{second_key}`.")


def _today_in_zone(earlier_keys: dict[str, Any]) -> date:
    return datetime.now(ZoneInfo(earlier_keys.get("zone", "UTC"))).date()


class SplitSettings(Section):
    """`split`: by a column that names each row's split, by time, or by a hash."""

    column: str | None = None
    time: str | None = None
    valid_from: Moment = None
    test_from: Moment = None
    hash: OneOrMore[str] = []
    valid: Share = 0.1
    test: Share = 0.1

    @property
    def by_hash(self) -> bool:
        return not (self.column or self.time)

    @model_validator(mode="after")
    def _check_one_method(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if self.column and self.test == 0:
            given.remove("test")  # `test: 0` only says that the column has no test rows
        if not (given <= _COLUMN_KEYS or given <= _TIME_KEYS or given <= _HASH_KEYS):
            raise ValueError("use one of {column}, {time, valid_from, test_from} and {hash, valid, test}.")
        if given & _TIME_KEYS and not given >= {"time", "valid_from"}:
            raise ValueError("a split by time needs both `time` and `valid_from`.")
        _check_order("valid_from", self.valid_from, "test_from", self.test_from)
        if self.valid + self.test >= 1:
            raise ValueError("`valid` and `test` leave no rows to train on. Lower them.")
        return self


class WindowSettings(Section):
    """`window`: the days that a nightly run trains, validates and tests on."""

    time: str
    days: int = Field(ge=1, le=MAX_DAYS)
    valid_days: int = Field(default=1, ge=1, le=MAX_DAYS)
    test_days: int = Field(default=0, ge=0, le=MAX_DAYS)
    zone: str = "UTC"
    label_delay_days: int = Field(default=0, ge=0, le=MAX_DAYS)
    date: Day = Field(default_factory=_today_in_zone)
    since: Day | None = None
    skip: OneOrMore[Day] = []
    min_share: float = Field(default=0.5, ge=0, le=1)
    start: Literal["warm", "refresh", "cold"] = "warm"
    max_auc_drop: Allowance = None
    max_logloss_rise: Allowance = None

    @field_validator("zone")
    @classmethod
    def _check_zone(cls, name: str) -> str:
        zones = available_timezones()
        if name not in zones:
            raise ValueError(f"{name!r} is no time zone. {did_you_mean(name, sorted(zones))}")
        return name


class TimeRange(Section):
    """The rows with `since <= column < until`."""

    column: str
    since: Moment = None
    until: Moment = None

    @field_validator("since", "until", mode="before")
    @classmethod
    def _read_number(cls, value: Any) -> Any:
        """On the command line, a number comes as text."""
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            return float(value)
        return value

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        _check_order("since", self.since, "until", self.until)
        return self
