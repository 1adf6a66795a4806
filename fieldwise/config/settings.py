"""The sections of a config, their defaults and their limits."""

import codecs
import re
from datetime import UTC, date, datetime, time
from types import NoneType
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from fieldwise.errors import InputError, did_you_mean

MAX_VOCABULARY = 10_000_000
MAX_DAYS = 400

type OneOrMore[T] = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
Character = Annotated[str, BeforeValidator(lambda v: "\t" if v == "\\t" else v), Field(pattern=r"^[\t -~]$")]
Limit = Annotated[float, Field(gt=0)] | None
Allowance = Annotated[float, Field(ge=0)] | None
Format = Literal["delta", "parquet", "csv", "json"]
Share = Annotated[float, Field(ge=0, lt=1)]
# Pydantic would take 20260108 for a number of seconds.
Day = Annotated[date, BeforeValidator(lambda value: date.fromisoformat(str(value))), Field(ge=date(1971, 1, 1))]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _as_moment(value: Any) -> Any:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"{value!r} is no ISO date or time. Write it as 2026-01-08 or as a number.") from None
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return value.replace(tzinfo=value.tzinfo or UTC) if isinstance(value, datetime) else value


Moment = Annotated[float | datetime | None, BeforeValidator(_as_moment)]


def _check_order(first: Moment, second: Moment, names: tuple[str, str]) -> None:
    if first is not None and second is not None:
        if isinstance(first, float) != isinstance(second, float):
            raise ValueError("`{}` and `{}` must both be times or both be numbers.".format(*names))
        if first >= second:  # type: ignore[operator]
            raise ValueError("`{}` must come before `{}`.".format(*names))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Name an unknown key. A key left empty takes its default, unless null is a value of its own there."""
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            known = set(cls.model_fields)
            for field in cls.model_fields.values():
                if isinstance(field.validation_alias, AliasChoices):
                    known.update(map(str, field.validation_alias.choices))
            for key in given:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
            takes_null = {key for key, field in cls.model_fields.items() if NoneType in get_args(field.annotation)}
            return {key: value for key, value in given.items() if value is not None or key in takes_null}
        return given


def validated[S: BaseModel](section: type[S], given: Any, key: str = "") -> S:
    """`given` as a section, or one error that names the key."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        # Pydantic adds the member's type to the location of an error within a union.
        place = ".".join([key, *(str(part) for part in first["loc"] if "[" not in str(part))]).strip(".")
        if first["type"] == "missing":
            raise InputError(f"The config lacks `{place}`. Add it.") from None
        if first["type"] == "value_error":
            problem = first["msg"].removeprefix("Value error, ")
        elif first["type"] == "model_type":
            problem = f"found {first['input']!r:.60}, but expected keys and values."
        else:
            problem = f"found {first['input']!r:.60}. {first['msg']}."
        raise InputError(f"In `{place}`: {problem}" if place else f"In the settings: {problem}") from None


class CsvOptions(Section):
    sep: Character | None = Field(default=None, validation_alias=AliasChoices("sep", "delimiter"))
    quote: Character | None = '"'
    escape: Character | None = None
    decimal: Literal[".", ","] = "."
    encoding: str = "utf-8"
    header: bool = True
    columns: list[str] | None = None
    skip_rows: int = Field(default=0, ge=0)
    skip_empty_rows: bool = False
    missing: OneOrMore[str] = Field(default=[], validation_alias=AliasChoices("missing", "nullValue"))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is no encoding. Try 'utf-8', 'utf-16' or 'cp1252'.") from None


class SourceSettings(Section):
    path: str | None = None
    table: str | None = None
    format: Format | None = None
    version: int | None = Field(default=None, ge=0)
    where: str | None = None
    options: CsvOptions = CsvOptions()

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        if self.table and self.format not in (None, "delta"):
            raise ValueError("a catalog `table` must be a Delta table. Give other formats by `path`.")
        return self


class SplitSettings(Section):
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
    def _one_kind(self) -> Self:
        kinds = [{"column"}, {"time", "valid_from", "test_from"}, {"hash", "valid", "test"}]
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if self.column and self.test == 0:
            given.remove("test")  # says that the column has no test rows
        if not any(given <= keys for keys in kinds):
            raise ValueError("use one of {column}, {time, valid_from, test_from} and {hash, valid, test}.")
        if given & kinds[1] and not given >= {"time", "valid_from"}:
            raise ValueError("a split by time needs both `time` and `valid_from`.")
        _check_order(self.valid_from, self.test_from, ("valid_from", "test_from"))
        if self.valid + self.test >= 1:
            raise ValueError("`valid` and `test` leave no rows to train on. Lower them.")
        return self


class WindowSettings(Section):
    time: str
    days: int = Field(ge=1, le=MAX_DAYS)
    valid_days: int = Field(default=1, ge=1, le=MAX_DAYS)
    test_days: int = Field(default=0, ge=0, le=MAX_DAYS)
    zone: str = "UTC"
    label_delay_days: int = Field(default=0, ge=0, le=MAX_DAYS)
    date: Day = Field(default_factory=lambda given: datetime.now(ZoneInfo(given.get("zone", "UTC"))).date())
    since: Day | None = None
    skip: OneOrMore[Day] = []
    min_share: float = Field(default=0.5, ge=0, le=1)
    start: Literal["warm", "refresh", "cold"] = "warm"
    max_auc_drop: Allowance = None
    max_logloss_rise: Allowance = None

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name not in (zones := available_timezones()):
            raise ValueError(f"{name!r} is no time zone. {did_you_mean(name, sorted(zones))}")
        return name


class GateSettings(Section):
    allow_leaks: OneOrMore[str] = []
    max_repeated_keys: float = Field(default=0.01, ge=0, le=1)
    label_rate_factor: float = Field(default=1.6, gt=1)
    calibration_factor: float = Field(default=1.75, gt=1)
    max_auc_drop: Allowance = None
    max_logloss_rise: Allowance = None


class TimeRange(Section):
    """From `since` on, and before `until`."""

    column: str
    since: Moment = None
    until: Moment = None

    @field_validator("since", "until", mode="before")
    @classmethod
    def _from_command_line(cls, value: Any) -> Any:
        return float(value) if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?", value) else value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        _check_order(self.since, self.until, ("since", "until"))
        return self


class StatisticsSettings(Section):
    sentinels: dict[str, OneOrMore[FiniteFloat]] = {}
    fill_missing: float | None = None
    min_count: int = Field(default=10, ge=1)
    max_size: int = Field(default=100_000, ge=1, le=MAX_VOCABULARY)
    hash: dict[str, Annotated[int, Field(ge=1, le=MAX_VOCABULARY)]] = {}


class MetricsSettings(Section):
    group: str | None = None
    slices: OneOrMore[str] = []


class Component(Section):
    """A name with its options beside it, or the bare name."""

    model_config = ConfigDict(extra="allow")
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EncoderSettings(Component):
    name: str = "knots"


class BackboneSettings(Component):
    name: str = "ensemble"


class ModelSettings(Section):
    encoder: EncoderSettings = EncoderSettings()
    field_encoders: dict[str, EncoderSettings] = {}
    scaling: str | dict[str, str] | None = None
    backbone: BackboneSettings = BackboneSettings()
    dim: int | None = Field(default=None, ge=1, le=1024)


class TrainSettings(Section):
    workers: int = Field(default=1, ge=1, le=4096)
    launcher: Literal["local", "spark"] = "local"
    interface: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    engine: Literal["ddp", "horovod"] = "ddp"
    reader: Literal["arrow", "petastorm"] = "arrow"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool | None = None
    epochs: int = Field(default=100, ge=1)
    patience: int | None = Field(default=None, ge=1)
    patience_steps: int | None = Field(default=None, ge=1)
    validate_steps: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    encoder_rate: float = Field(default=1.0, gt=0)
    warm_rate: float = Field(default=0.3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    plateau_factor: float = Field(default=1.0, gt=0, le=1)
    average: Share | None = None
    clip: float = Field(default=10.0, gt=0)
    seed: Seed = 0
    checkpoint_steps: int = Field(default=1000, ge=1)
    stall_seconds: float = Field(default=1800, gt=0, le=1e7)

    @model_validator(mode="after")
    def _one_patience(self) -> Self:
        if self.patience and self.patience_steps:
            raise ValueError("give either `patience`, in epochs, or `patience_steps`.")
        return self


class TabulateSettings(Section):
    points: int = Field(default=1024, ge=32, le=16_384)
    tolerance: float = Field(default=0.01, gt=0)


class ExportSettings(Section):
    tabulate: TabulateSettings | None = None

    @field_validator("tabulate", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given


class AuditSettings(Section):
    format: Format | None = None
    patterns: dict[Literal["raw", "input", "z", "bucket", "missing", "id"], Annotated[str, Field(pattern=r"\{\}")]] = {}
    rename: dict[str, str | None] = {}
    min_coverage: float = Field(default=0.99, ge=0, le=1)
    score_tolerance: float = Field(default=1e-4, gt=0)
    examples: int = Field(default=3, ge=0, le=20)


class DriftLimits(Section):
    """Null switches a measure off."""

    psi: Limit = 0.25
    quantile_distance: Limit = 0.2
    missing_change: Limit = 0.1
    out_of_range: Limit = 0.05
    unseen_rise: Limit = 0.1


class DriftSettings(DriftLimits):
    fields: dict[str, DriftLimits] = {}
    time: str | None = None
    min_rows: int = Field(default=100, ge=1)


class SparkSettings(Section):
    master: str | None = None
    conf: dict[str, StrictBool | str] = {}

    @model_validator(mode="after")
    def _can_launch(self) -> Self:
        """Java reads these two before Fieldwise can catch anything, and answers a bad one with a stack trace."""
        master = str(self.master or self.conf.get("spark.master", "local"))
        if not re.fullmatch(r"local(-cluster)?(\[.+\])?|yarn|(spark|k8s)://.+", master):
            raise ValueError(f"`master` is {master!r}. Use local[*], yarn, spark://host:port or k8s://url.")
        if not re.fullmatch(r"(?i)\d+[kmgt]?b?", memory := str(self.conf.get("spark.driver.memory", "4g"))):
            raise ValueError(f"spark.driver.memory is {memory!r}. Write a whole number and a unit, such as 4g.")
        return self


class Candidate(Section):
    """Options to try on an encoder."""

    model_config = ConfigDict(extra="allow")
    encoder_rate: float | None = Field(default=None, gt=0)


class CompareSettings(Section):
    datasets: dict[str, dict[str, Any] | None] = {}
    encoders: OneOrMore[EncoderSettings] = []
    backbones: OneOrMore[BackboneSettings] = []
    scalings: Annotated[OneOrMore[str], Field(min_length=1)] = ["default"]
    seeds: Annotated[OneOrMore[Seed], Field(min_length=1)] = [0, 1, 2]
    trials: int = Field(default=3, ge=1, le=100)
    candidates: dict[str, list[Candidate]] = {}
    run_on: Literal["local", "spark"] = "local"
    parallel: int | None = Field(default=None, ge=1, le=256)
    latency_ms: Limit = None
    latency_rows: int = Field(default=500, ge=1, le=100_000)
