"""A run's YAML config: read, overridden from the command line, and checked once."""

import os
import re
from collections.abc import Sequence
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any, Self

from fsspec.utils import glob_translate
from pydantic import Field, model_validator
from ruamel.yaml import YAML, YAMLError

from fieldwise.config.settings import (
    AuditSettings,
    CompareSettings,
    DriftSettings,
    ExportSettings,
    GateSettings,
    MetricsSettings,
    ModelSettings,
    OneOrMore,
    Section,
    SourceSettings,
    SparkSettings,
    SplitSettings,
    StatisticsSettings,
    Text,
    TrainSettings,
    WindowSettings,
    validated,
)
from fieldwise.data.columns import require_columns
from fieldwise.data.field_plan import FieldPlan, plan_fields
from fieldwise.data.label import Label
from fieldwise.errors import InputError
from fieldwise.store import storage
from fieldwise.store.s3 import is_s3

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_VALUES = 1_000_000
# A data file of each depth and format that jobs write under `output`.
SAMPLE_RESULTS = (
    "current/part-00000.snappy.parquet",
    "stats/0/summaries.parquet",
    "stats/0/statistics.json",
    "stats/0/table/part-00000.snappy.parquet",
    "shards/0/split=train/part-000000.parquet",
)


class Config(Section):
    source: SourceSettings
    label: str
    output: str
    positive: OneOrMore[Text] = []
    negative: OneOrMore[Text] = []
    key: OneOrMore[str] = []
    weight: str | None = None
    numeric: OneOrMore[str] = []
    categorical: OneOrMore[str] = []
    split: SplitSettings = SplitSettings()
    window: WindowSettings | None = None
    keep_negatives: float = Field(default=1.0, gt=0, le=1)
    statistics: StatisticsSettings = StatisticsSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    metrics: MetricsSettings = MetricsSettings()
    export: ExportSettings = ExportSettings()
    audit: AuditSettings = AuditSettings()
    drift: DriftSettings = DriftSettings()
    gates: GateSettings = GateSettings()
    spark: SparkSettings = SparkSettings()
    compare: CompareSettings = CompareSettings()

    @model_validator(mode="after")
    def _one_split(self) -> Self:
        if self.window and self.split != SplitSettings():
            raise ValueError("a `window` splits by day, so take out `split`.")
        return self

    @model_validator(mode="after")
    def _two_sides(self) -> Self:
        if bool(self.positive) != bool(self.negative):
            raise ValueError("give both `positive` and `negative`, so that any third value is caught.")
        sides = [set(Label(self.label, tuple(own)).choices) for own in (self.positive, self.negative) if own]
        if sides and (both := sides[0] & sides[1]):
            raise ValueError(f"{both.pop()!r} is both `positive` and `negative`; case does not count.")
        return self

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        for key in self._window_limits:
            if getattr(self.gates, key) is not None:
                raise ValueError(f"`{key}` is under both `gates` and `window`. Keep the one under `gates`.")
        return self

    @property
    def _window_limits(self) -> dict[str, float]:
        if not self.window:
            return {}
        return self.window.model_dump(include={"max_auc_drop", "max_logloss_rise"}, exclude_none=True)

    @property
    def gate_limits(self) -> GateSettings:
        """`gates`, with the two limits that may stand under `window` instead."""
        return self.gates.model_copy(update=self._window_limits)

    @property
    def target(self) -> Label:
        return Label(self.label, tuple(self.positive), tuple(self.negative))

    @property
    def uses_s3(self) -> bool:
        return any(map(is_s3, [self.output, self.source.path, *(own.source.path for own in self.datasets().values())]))

    def datasets(self) -> dict[str, "Config"]:
        """This config for each dataset of a comparison, with the keys that the dataset gives in place of its own."""
        if not self.compare.datasets:
            return {os.path.basename(self.source.path or "").partition(".")[0] or self.source.table or "data": self}
        own, configs = {key: getattr(self, key) for key in self.model_fields_set - {"compare"}}, {}
        for name, keys in self.compare.datasets.items():
            if shared := {"output", "compare", "spark"} & set(keys or {}):
                raise InputError(f"In `compare.datasets.{name}`: `{shared.pop()}` is the same for all. Take it out.")
            configs[name] = validated(Config, own | (keys or {}), f"compare.datasets.{name}")
        return configs

    def plan_fields(self, columns: Sequence[str]) -> FieldPlan:
        """Check every column that the config names against the source's, and expand the patterns."""
        roles: dict[str, Sequence[str | None]] = {
            "label": [self.label],
            "key": self.key,
            "weight": [self.weight],
            "split.column": [self.split.column],
            "split.time": [self.split.time],
            "window.time": [self.window.time if self.window else None],
            "split.hash": self.split.hash,
        }
        reported: dict[str, Sequence[str | None]] = {
            "metrics.group": [self.metrics.group],
            "metrics.slices": self.metrics.slices,
        }
        for key, names in (roles | reported).items():
            require_columns([name for name in names if name], columns, f"the source, as `{key}` needs")
        return plan_fields(
            columns,
            self.numeric,
            self.categorical,
            self.statistics,
            barred={"label": self.label, "split column": self.split.column},
            markers=self.source.options.missing,
            skipped={name for names in roles.values() for name in names if name},
        )


def load_config(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Config:
    """Read a config, apply `a.b=value` overrides, and resolve relative paths from the config's folder."""
    location = storage.absolute(path)
    if os.path.isfile(location) and os.path.getsize(location) > MAX_CONFIG_BYTES:
        raise InputError(f"{location} is over {MAX_CONFIG_BYTES >> 20} MiB. Give a YAML config, not the data.")
    document = _parse_yaml(storage.read_bytes(location), location)
    if not isinstance(document, dict):
        raise InputError(f"{location} must hold YAML keys such as `source`, `label`, `numeric` and `output`.")
    for override in overrides:
        if override.startswith(("window.date=", "window.start=")) and not document.get("window"):
            raise InputError("--date, --cold-start and --refresh-statistics need a `window` in the config. Add one.")
        _apply_override(document, override)
    config = validated(Config, document)

    folder = os.path.dirname(location)
    output = storage.absolute(config.output, folder)
    datasets = {
        name: keys | {"source": _located(own.source, folder, output)} if keys and "source" in keys else keys
        for (name, keys), own in zip(config.compare.datasets.items(), config.datasets().values(), strict=False)
    }
    compare = config.compare.model_copy(update={"datasets": datasets})
    located = {"source": _located(config.source, folder, output), "output": output, "compare": compare}
    return config.model_copy(update=located)


def _located(source: SourceSettings, folder: str, output: str) -> SourceSettings:
    if source.path is None:
        return source
    path = storage.absolute(source.path, folder)
    if is_read_as_data(path, output, SAMPLE_RESULTS):
        raise InputError(
            f"`output` {output} lies within the source, where it would be read as data or removed by VACUUM. "
            "Put it beside the source."
        )
    return source.model_copy(update={"path": path})


def is_read_as_data(pattern: str, output: str, written: Sequence[str]) -> bool:
    """Whether a path or pattern takes in `output`, a folder that holds it, or files like those `written` there."""
    if storage.contains(pattern, output):
        return True
    parts = pattern.split("/")
    first = next((index for index, part in enumerate(parts) if has_magic(part)), None)
    if first is None:
        return False
    base = "/".join(parts[:first]) or "/"
    if not storage.contains(base, output):
        return False
    if "://" not in output:
        base, output = os.path.realpath(base), os.path.realpath(output)
    inner = PurePosixPath(output.removeprefix(base).strip("/"))
    if any(part.startswith((".", "_")) and "=" not in part for part in inner.parts):
        return False  # hidden folders are not read
    wanted = re.compile(glob_translate("/".join(parts[first:])))
    results = [inner / result for result in written]
    return any(wanted.match(str(path)) for result in results for path in (result, *result.parents[:-1]))


def _parse_yaml(content: bytes | str, name: str) -> Any:
    try:
        document = YAML(typ="safe", pure=True).load(content)
    except (YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{name}{line} is not valid YAML: {' '.join(str(problem).split())}. "
            "Check the indentation, and quote any value that starts with * or holds a colon."
        ) from None
    # Aliases let a few lines stand for billions of values.
    pending, values = [document], 0
    while pending:
        own = pending.pop()
        inner = list(own.values()) if isinstance(own, dict) else own if isinstance(own, list) else []
        pending += inner
        if (values := values + len(inner)) > MAX_CONFIG_VALUES:
            raise InputError(f"{name} holds over {MAX_CONFIG_VALUES:,} values, aliases included. Use patterns.")
    return document


def _apply_override(document: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise InputError(f"--set {override!r} must have the form a.b=value.")
    *parents, last = key.split(".", 2 if key.startswith("spark.conf.") else -1)  # Spark's own keys hold dots
    for parent in parents:
        section = document.get(parent) or {}
        if isinstance(section, str) and parent in ("encoder", "backbone"):
            section = {"name": section}
        if not isinstance(section, dict):
            raise InputError(f"--set {key}: `{parent}` holds a value, not further keys.")
        document[parent] = section
        document = section
    document[last] = _parse_yaml(text, f"--set {key}")
