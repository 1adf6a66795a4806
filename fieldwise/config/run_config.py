"""The whole config of a run: its sections, the rules between them, and what follows from them."""

import os
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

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
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.kinds.registry import KINDS
from fieldwise.data.tasks import BinaryTask, Task
from fieldwise.errors import InputError
from fieldwise.store.s3 import is_s3

# The keys that a dataset of a comparison may not override.
_SHARED_BY_DATASETS = frozenset({"output", "compare", "spark"})


class Config(Section):
    """Every key of a config file. docs/config.md describes them."""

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
    def _check_window_or_split(self) -> Self:
        if self.window and self.split != SplitSettings():
            raise ValueError("a `window` splits by day, so take out `split`.")
        return self

    @model_validator(mode="after")
    def _check_label_values(self) -> Self:
        if bool(self.positive) != bool(self.negative):
            raise ValueError("give both `positive` and `negative`, so that any third value is caught.")
        if self.positive:
            positive = set(BinaryTask(self.label, tuple(self.positive)).choices)
            negative = set(BinaryTask(self.label, tuple(self.negative)).choices)
            if both := positive & negative:
                raise ValueError(f"{both.pop()!r} is both `positive` and `negative`; case does not count.")
        return self

    @model_validator(mode="after")
    def _check_limits_given_once(self) -> Self:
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
        """The section `gates`, with the two limits that may be given under `window` instead."""
        return self.gates.model_copy(update=self._window_limits)

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return BinaryTask(self.label, tuple(self.positive), tuple(self.negative))

    @property
    def tasks(self) -> tuple[Task, ...]:
        """The tasks to train, the main one first. A config has just one; only the shards and training take several."""
        return (self.task,)

    @property
    def uses_s3(self) -> bool:
        """Whether the output or any source is on S3."""
        dataset_paths = [dataset.source.path for dataset in self.datasets().values()]
        return any(is_s3(location) for location in (self.output, self.source.path, *dataset_paths))

    def datasets(self) -> dict[str, "Config"]:
        """Return a config for each dataset of a comparison, by name: this one, with the dataset's keys overriding.

        Without `compare.datasets`, this config is the only dataset, and is named after its source.
        """
        if not self.compare.datasets:
            file_stem = os.path.basename(self.source.path or "").partition(".")[0]
            return {file_stem or self.source.table or "data": self}
        inherited = {key: getattr(self, key) for key in self.model_fields_set - {"compare"}}
        configs = {}
        for name, given in self.compare.datasets.items():
            overrides = given or {}
            if shared := set(overrides) & _SHARED_BY_DATASETS:
                raise InputError(f"In `compare.datasets.{name}`: `{shared.pop()}` is the same for all. Take it out.")
            configs[name] = validated(Config, inherited | overrides, f"compare.datasets.{name}")
        return configs

    def plan_fields(self, columns: Sequence[str]) -> FieldPlan:
        """Check every column that the config names against the source's, and expand the patterns of the fields."""
        role_columns = self._role_columns()
        for key, names in (role_columns | self._metric_columns()).items():
            require_columns(names, columns, f"the source, as `{key}` needs")
        patterns = {kind.name: getattr(self, kind.name) for kind in KINDS}  # each kind has a key of its name
        return FieldPlan.of(
            columns,
            patterns,
            self.statistics,
            barred={"label": self.label, "split column": self.split.column},
            markers=self.source.options.missing,
            skipped={name for names in role_columns.values() for name in names},
        )

    def _role_columns(self) -> dict[str, list[str]]:
        """Return, by config key, the columns that have a role. A pattern of fields does not match them."""
        return {
            "label": _given(self.label),
            "key": _given(*self.key),
            "weight": _given(self.weight),
            "split.column": _given(self.split.column),
            "split.time": _given(self.split.time),
            "window.time": _given(self.window.time) if self.window else [],
            "split.hash": _given(*self.split.hash),
        }

    def _metric_columns(self) -> dict[str, list[str]]:
        """Return, by config key, the columns that metrics are reported by. They may also be fields."""
        return {"metrics.group": _given(self.metrics.group), "metrics.slices": _given(*self.metrics.slices)}


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name]
