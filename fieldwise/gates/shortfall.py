"""How much a series of releases has lost together, so that many small losses cannot add up unnoticed."""

from dataclasses import dataclass
from typing import Any

from fieldwise.config.settings import GateSettings
from fieldwise.gates import comparison as _new  # TRANSITIONAL
from fieldwise.gates.comparison import LEVEL, METRICS  # noqa: F401  # TRANSITIONAL: LEVEL
from fieldwise.gates.paired import Difference
from fieldwise.store.releases import Release, Shortfall


class _Metrics(dict[str, Any]):  # TRANSITIONAL
    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def value_of(self, name: str) -> Any:
        return self[name]


@dataclass(frozen=True)
class Comparison:  # TRANSITIONAL
    candidate: dict[str, Any]
    current: dict[str, Any]
    differences: dict[str, Difference]
    lost_fields: list[str]

    def __post_init__(self) -> None:
        vars(self).update(candidate=_Metrics(self.candidate), current=_Metrics(self.current))

    def loss(self, metric: str) -> Difference:
        return self.differences[metric].times(-1 if metric == "auc" else 1 / self.current["logloss"])


class _WithLoss(Shortfall):  # TRANSITIONAL
    @property
    def loss(self) -> Difference:
        return loss_of(self)


def given_limit(settings: GateSettings, metric: str) -> float | None:
    """Return the largest loss that the config allows in a metric, if it sets one."""
    return settings.max_auc_drop if metric == "auc" else settings.max_logloss_rise


def loss_of(shortfall: Shortfall) -> Difference:
    """Return what the series has lost so far, as a measurement that others can be added to."""
    return Difference(shortfall.value, shortfall.variance)


def open_shortfall(release: Release, metric: str, settings: GateSettings) -> Shortfall | None:
    """Return the series of losses that leads up to this release, if it still counts.

    It does not count if a person allowed it with a wider limit than today's, because it would stop every later model.
    """
    shortfall = release.shortfall.get(metric)
    if shortfall is None or shortfall.limit > _limit_or_zero(settings, metric):
        return None
    return _WithLoss.model_construct(**dict(shortfall))  # TRANSITIONAL: return shortfall


def shortfall_after(
    comparison: _new.Comparison | Comparison, current: Release, settings: GateSettings
) -> dict[str, Shortfall]:
    """Return what the candidate's release records, by metric. A series ends once gains have made up for its losses."""
    shortfalls = {}
    for metric in METRICS:
        total = comparison.loss(metric)
        since = current.number
        earlier = open_shortfall(current, metric, settings)
        if earlier:
            total += loss_of(earlier)
            since = earlier.since
        if total.value > 0:
            limit = _limit_or_zero(settings, metric)
            shortfalls[metric] = Shortfall(value=total.value, variance=total.variance, since=since, limit=limit)
    return shortfalls


def _limit_or_zero(settings: GateSettings, metric: str) -> float:
    return given_limit(settings, metric) or 0
