"""The sections that set the limits of gates and audits."""

from typing import Annotated, Literal

from pydantic import Field

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.values import Allowance, Format, Limit, OneOrMore

LoggedView = Literal["raw", "input", "z", "bucket", "missing", "id"]
ColumnPattern = Annotated[str, Field(pattern=r"\{\}")]  # a column's name, with {} for the field's


class GateSettings(Section):
    """`gates`: what the data and a model must meet before the model is published."""

    allow_leaks: OneOrMore[str] = []
    max_repeated_keys: float = Field(default=0.01, ge=0, le=1)
    label_rate_factor: float = Field(default=1.6, gt=1)
    calibration_factor: float = Field(default=1.75, gt=1)
    max_auc_drop: Allowance = None
    max_logloss_rise: Allowance = None


class AuditSettings(Section):
    """`audit`: how a serving log is read and judged."""

    format: Format | None = None
    patterns: dict[LoggedView, ColumnPattern] = {}
    rename: dict[str, str | None] = {}
    min_coverage: float = Field(default=0.99, ge=0, le=1)
    score_tolerance: float = Field(default=1e-4, gt=0)
    examples: int = Field(default=3, ge=0, le=20)


class DriftLimits(Section):
    """The most that each measure of drift may reach. Null switches a measure off."""

    psi: Limit = 0.25
    quantile_distance: Limit = 0.2
    missing_change: Limit = 0.1
    out_of_range: Limit = 0.05
    unseen_rise: Limit = 0.1


class DriftSettings(DriftLimits):
    """`drift`: the limits for all fields, and other limits for some of them."""

    fields: dict[str, DriftLimits] = {}
    time: str | None = None
    min_rows: int = Field(default=100, ge=1)
