"""The gates after training: the model against a constant, against the labels' rate, and against the current model."""

import math
from collections.abc import Mapping

from expectations.limits import Limit, judge_limits
from fieldwise.config.settings import GateSettings
from fieldwise.data.tasks import Metrics
from fieldwise.gates.head_to_head import LEVEL, METRICS, Comparison
from fieldwise.gates.paired import Difference
from fieldwise.gates.shortfall import given_limit, loss_of, open_shortfall
from fieldwise.shards.table import Shards
from fieldwise.store.releases import Release
from fieldwise.store.verdicts import Verdict

CHANCE_SIGMAS = 2.0  # the standard errors that are put down to chance
MAX_AUC_MARGIN = 0.05  # on a few rows, a wider margin would refuse sound models
ROUNDING = 1e-5  # two evaluations of one model may differ by this much
# The loss that passes if the user sets no limit. Log loss also moves with the day's label rate, which an interval over
# rows does not cover.
DEFAULT_LOSS_LIMITS = {"auc": 0.0, "logloss": 0.01}
# A model ranks rows backwards if its AUC is under both REVERSED_AUC and 0.5 - REVERSED_MARGIN / sqrt(rows).
REVERSED_AUC = 0.45
REVERSED_MARGIN = 3

_SMALLEST_RATE = 1e-15
_METRIC_NAMES = {"auc": "AUC", "logloss": "log loss"}
_LOSS_FORMATS = {"auc": ".4f", "logloss": ".1%"}  # the rise in log loss is relative
_PROMOTION = "promotion"


def judge_skill(metrics: Metrics, shards: Shards, calibration_factor: float, folder: str) -> Verdict:
    """Pass a model that beats predicting the mean, in both AUC and log loss. `metrics` are of the validation rows."""
    assert metrics.auc is not None, "the validation rows have both labels"
    assert metrics.logloss is not None
    lowest_auc = _auc_of_chance(metrics.rows, _label_rate(shards, "valid"))
    constant_logloss = _logloss_of_mean(shards, calibration_factor)
    problem = "the model is no better than predicting the mean"
    auc_limit = Limit(
        column="auc",
        value=metrics.auc,
        low=lowest_auc,
        high=None,
        about="skill",
        problem=f"{problem}: validation AUC is {metrics.auc:.4f}, and chance reaches {lowest_auc:.4f}",
    )
    logloss_limit = Limit(
        column="logloss",
        value=metrics.logloss,
        low=None,
        high=constant_logloss,
        about="skill",
        problem=f"{problem}: validation log loss is {metrics.logloss:.4g}, and a constant's {constant_logloss:.4g}",
    )
    return judge_limits("skill", [auc_limit, logloss_limit], metrics.rows, folder)


def _auc_of_chance(rows: int, rate: float) -> float:
    """Return the AUC that random scores may reach."""
    standard_error = math.sqrt(1 / (12 * rows * rate * (1 - rate)))
    return 0.5 + min(CHANCE_SIGMAS * standard_error, MAX_AUC_MARGIN)


def _logloss_of_mean(shards: Shards, calibration_factor: float) -> float:
    """Return the validation log loss of always predicting the train rows' label rate.

    Those odds are kept within `calibration_factor` of the validation rows' odds, or any model would beat them.
    """
    valid_rate = _label_rate(shards, "valid")
    valid_odds = _odds(valid_rate)
    train_odds = _odds(_label_rate(shards, "train")) * shards.keep_negatives
    odds = min(max(train_odds, valid_odds / calibration_factor), valid_odds * calibration_factor)
    return math.log1p(odds) - valid_rate * math.log(odds)


def judge_calibration(metrics: Metrics, shards: Shards, factor: float, folder: str) -> Verdict:
    """Pass a model whose mean prediction on the validation rows is within `factor` of their label rate."""
    ratio = metrics.predicted_over_observed
    assert ratio is not None, "the validation rows have both labels"
    rate = _label_rate(shards, "valid")
    # A few positives tell their rate only roughly, so the factor is widened by its relative standard error.
    relative_error = math.sqrt((1 - rate) / max(metrics.rows * rate, 1))
    allowed = factor * math.exp(CHANCE_SIGMAS * relative_error)
    problem = (
        f"the validation rows are predicted at {ratio:.3g} times their label rate, "
        f"and only {1 / allowed:.3g} to {allowed:.3g} pass"
    )
    limit = Limit("predicted_over_observed", ratio, low=1 / allowed, high=allowed, about="calibration", problem=problem)
    return judge_limits("calibration", [limit], metrics.rows, folder)


def judge_candidate(
    comparison: Comparison,
    current: Release,
    settings: GateSettings,
    folder: str,
    earlier: Mapping[int, Comparison] | None = None,
) -> Verdict:
    """Pass a candidate that is no worse than the current release, also when the losses before it are counted.

    `earlier` has, by release number, the candidate's comparisons with the releases before a series of losses.
    """
    limits = []
    for metric in METRICS:
        user_limit = given_limit(settings, metric)
        limits.append(_loss_limit(comparison, metric, user_limit, "the current model"))
        shortfall = open_shortfall(current, metric, settings)
        if shortfall is None:
            continue
        if earlier and shortfall.since in earlier:
            limits.append(_loss_limit(earlier[shortfall.since], metric, user_limit, f"release {shortfall.since}"))
        else:
            total = comparison.loss(metric) + loss_of(shortfall)
            limits.append(_total_loss_limit(total, metric, user_limit, shortfall.since))
    if current.valid_auc > 1 - REVERSED_AUC:
        limits.append(_inverted_label_limit(comparison, current))
    return judge_limits(_PROMOTION, limits, comparison.current.rows, folder)


def _loss_limit(comparison: Comparison, metric: str, user_limit: float | None, rival: str) -> Limit:
    """Limit the candidate's loss against one release.

    A limit from the user applies to the measured loss. The default applies to the low end of the loss's interval.
    """
    difference = comparison.differences[metric]
    low, high = difference.interval(LEVEL)
    problem = (
        f"validation {_METRIC_NAMES[metric]} is {comparison.candidate.value_of(metric):.4f}, and {rival}'s "
        f"{comparison.current.value_of(metric):.4f}: a difference of {difference.value:+.4f} "
        f"({LEVEL:.0%} interval {low:+.4f} to {high:+.4f})"
    )
    column = f"{metric}_loss_against_{rival.replace(' ', '_')}"
    loss = comparison.loss(metric)
    allowed = _allowed_loss(metric, user_limit)
    if user_limit is None:
        least_loss, _ = loss.interval(LEVEL)
        return Limit(f"least_{column}", least_loss, low=None, high=allowed, about=_PROMOTION, problem=problem)
    problem += f", over the limit of {user_limit:g}"
    return Limit(column, loss.value, low=None, high=allowed, about=_PROMOTION, problem=problem)


def _total_loss_limit(total: Difference, metric: str, user_limit: float | None, since: int) -> Limit:
    """Limit the sum of the losses since a release, by the low end of its interval."""
    low, high = total.interval(LEVEL)
    form = _LOSS_FORMATS[metric]
    problem = (
        f"since release {since}, the losses in {_METRIC_NAMES[metric]} add up to {total.value:{form}} "
        f"({LEVEL:.0%} interval {low:{form}} to {high:{form}})"
    )
    allowed = _allowed_loss(metric, user_limit)
    return Limit(f"least_total_{metric}_loss", low, low=None, high=allowed, about=_PROMOTION, problem=problem)


def _inverted_label_limit(comparison: Comparison, current: Release) -> Limit:
    """Require that the current model does not rank the rows backwards.

    A candidate that learnt inverted labels beats the current model. Near a label rate of 0.5, nothing else shows that.
    """
    auc = comparison.current.auc
    problem = (
        f"the current model ranks these rows backwards, with an AUC of {auc:.4f} where it had "
        f"{current.valid_auc:.4f}. Check whether the label is inverted"
    )
    lowest = min(REVERSED_AUC, 0.5 - REVERSED_MARGIN / math.sqrt(comparison.current.rows))
    return Limit("current_auc", auc, low=lowest, high=None, about=_PROMOTION, problem=problem)


def _allowed_loss(metric: str, user_limit: float | None) -> float:
    limit = DEFAULT_LOSS_LIMITS[metric] if user_limit is None else user_limit
    return limit + ROUNDING


def _label_rate(shards: Shards, split: str) -> float:
    """Return the weighted share of positives. It is kept away from 0 and 1, to which one huge weight can round it."""
    rate = shards.positive_weight(split) / shards.weight(split)
    return min(max(rate, _SMALLEST_RATE), 1 - _SMALLEST_RATE)


def _odds(rate: float) -> float:
    return rate / (1 - rate)
