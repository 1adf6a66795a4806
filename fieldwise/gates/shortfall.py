"""How much a series of releases has lost together, so that many small losses cannot add up unnoticed."""

from fieldwise.config.settings import GateSettings
from fieldwise.gates.head_to_head import METRICS, Comparison
from fieldwise.gates.paired import Difference
from fieldwise.store.releases import Release, Shortfall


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
    return shortfall


def shortfall_after(comparison: Comparison, current: Release, settings: GateSettings) -> dict[str, Shortfall]:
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
