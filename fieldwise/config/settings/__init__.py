"""The sections of a config, with their defaults and limits. docs/config.md describes every key."""

from fieldwise.config.settings.checks import AuditSettings, DriftLimits, DriftSettings, GateSettings
from fieldwise.config.settings.comparison import Candidate, CompareSettings
from fieldwise.config.settings.section import Section, validated
from fieldwise.config.settings.source import CsvOptions, SourceSettings
from fieldwise.config.settings.spark import SparkSettings
from fieldwise.config.settings.splits import SplitSettings, TimeRange, WindowSettings
from fieldwise.config.settings.statistics import StatisticsSettings
from fieldwise.config.settings.training import (
    BackboneSettings,
    Component,
    EncoderSettings,
    ExportSettings,
    MetricsSettings,
    ModelSettings,
    TabulateSettings,
    TrainSettings,
)
from fieldwise.config.settings.values import Format, Moment, OneOrMore, Text

__all__ = [
    "AuditSettings",
    "BackboneSettings",
    "Candidate",
    "CompareSettings",
    "Component",
    "CsvOptions",
    "DriftLimits",
    "DriftSettings",
    "EncoderSettings",
    "ExportSettings",
    "Format",
    "GateSettings",
    "MetricsSettings",
    "ModelSettings",
    "Moment",
    "OneOrMore",
    "Section",
    "SourceSettings",
    "SparkSettings",
    "SplitSettings",
    "StatisticsSettings",
    "TabulateSettings",
    "Text",
    "TimeRange",
    "TrainSettings",
    "WindowSettings",
    "validated",
]
