"""How much worse a candidate is than the current model, alone and together with the releases before it."""

from dataclasses import asdict, dataclass
from typing import Any

from fieldwise.config.settings import GateSettings
from fieldwise.gates.comparison import LEVEL, METRICS  # noqa: F401  # TRANSITIONAL: LEVEL
from fieldwise.gates.paired import Difference
from fieldwise.store.releases import Release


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
    """The candidate and a release on the same rows."""

    candidate: dict[str, Any]
    current: dict[str, Any]
    differences: dict[str, Difference]  # by metric, the candidate's less the release's
    lost_fields: list[str]  # the release's fields that the rows lacked

    def __post_init__(self) -> None:
        vars(self).update(candidate=_Metrics(self.candidate), current=_Metrics(self.current))

    def loss(self, metric: str) -> Difference:
        """Positive if the candidate is worse: the drop in AUC, or the rise in log loss as a share of it."""
        return self.differences[metric].times(-1 if metric == "auc" else 1 / self.current["logloss"])


@dataclass(frozen=True)
class Shortfall:
    """What a series of releases has lost in one metric."""

    value: float
    variance: float
    since: int  # the release before the first loss
    limit: float  # the user's, when the last loss was published; 0 for none

    @property
    def loss(self) -> Difference:
        return Difference(self.value, self.variance)


def given_limit(settings: GateSettings, metric: str) -> float | None:
    return settings.max_auc_drop if metric == "auc" else settings.max_logloss_rise


def open_shortfall(release: Release, metric: str, settings: GateSettings) -> Shortfall | None:
    """A loss that a person allowed with a wider limit than today's is settled. It would stop every later model."""
    if metric not in release.shortfall:
        return None
    shortfall = Shortfall(**release.shortfall[metric])
    return shortfall if shortfall.limit <= (given_limit(settings, metric) or 0) else None


def shortfall_after(comparison: Any, current: Release, settings: GateSettings) -> dict[str, dict[str, Any]]:
    """What the candidate's release records. A series ends once gains have made up for its losses."""
    recorded = {}
    for metric in METRICS:
        earlier = open_shortfall(current, metric, settings)
        total = comparison.loss(metric) + (earlier.loss if earlier else Difference())
        if total.value > 0:
            since = earlier.since if earlier else current.number
            recorded[metric] = asdict(Shortfall(total.value, total.variance, since, given_limit(settings, metric) or 0))
    return recorded
