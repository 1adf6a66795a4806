"""The gates after training: the model against a constant, against the labels' rate, and against the current model."""

import math
from collections.abc import Mapping
from typing import Any

from expectations.checkpoint import Verdict
from expectations.limits import Limit, judge_limits
from fieldwise.config.settings import GateSettings
from fieldwise.gates.paired import Difference
from fieldwise.gates.shortfall import LEVEL, METRICS, Comparison, given_limit, open_shortfall
from fieldwise.shards.table import Shards
from fieldwise.store.releases import Release

CHANCE_SIGMAS = 2.0
MAX_AUC_MARGIN = 0.05  # on a few rows, a wider margin would refuse sound models
ROUNDING = 1e-5  # two evaluations of one model may differ by this much
# Log loss also moves with the day's label rate, which an interval over rows does not cover.
USUAL_LOSSES = {"auc": 0.0, "logloss": 0.01}
NAMES = {"auc": "AUC", "logloss": "log loss"}
REVERSED_AUC = 0.45


def judge_skill(metrics: Mapping[str, Any], shards: Shards, calibration_factor: float, folder: str) -> Verdict:
    """`metrics` are those of the validation rows."""
    rows, auc, logloss = metrics["rows"], metrics["auc"], metrics["logloss"]
    rate = _label_rate(shards, "valid")
    # The standard error of the AUC of random scores.
    chance = math.sqrt(1 / (12 * rows * rate * (1 - rate)))
    lowest_auc = 0.5 + min(CHANCE_SIGMAS * chance, MAX_AUC_MARGIN)

    # The mean is that of the train rows, unless that is so far off that anything would beat it.
    train_odds = _odds(_label_rate(shards, "train")) * shards.keep_negatives
    odds = min(max(train_odds, _odds(rate) / calibration_factor), _odds(rate) * calibration_factor)
    constant_logloss = math.log1p(odds) - rate * math.log(odds)

    problem = "the model is no better than predicting the mean"
    low_auc = f"{problem}: validation AUC is {auc:.4f}, and chance reaches {lowest_auc:.4f}"
    high_logloss = f"{problem}: validation log loss is {logloss:.4g}, and a constant's {constant_logloss:.4g}"
    limits = [
        Limit("auc", auc, lowest_auc, None, "skill", low_auc),
        Limit("logloss", logloss, None, constant_logloss, "skill", high_logloss),
    ]
    return judge_limits("skill", limits, rows, folder)


def judge_calibration(metrics: Mapping[str, Any], shards: Shards, factor: float, folder: str) -> Verdict:
    rows, ratio = metrics["rows"], metrics["predicted_over_observed"]
    rate = _label_rate(shards, "valid")
    # A few positives tell their rate only roughly.
    sampling = math.sqrt((1 - rate) / max(rows * rate, 1))
    allowed = factor * math.exp(CHANCE_SIGMAS * sampling)
    problem = (
        f"the validation rows are predicted at {ratio:.3g} times their label rate, "
        f"and only {1 / allowed:.3g} to {allowed:.3g} pass"
    )
    limit = Limit("predicted_over_observed", ratio, 1 / allowed, allowed, "calibration", problem)
    return judge_limits("calibration", [limit], rows, folder)


def judge_candidate(
    comparison: Comparison,
    current: Release,
    settings: GateSettings,
    folder: str,
    earlier: Mapping[int, Comparison] | None = None,
) -> Verdict:
    """`earlier` has, by their numbers, the releases that a series of losses began after."""
    limits = []
    for metric in METRICS:
        given = given_limit(settings, metric)
        limits.append(_loss_limit(comparison, metric, given, "the current model"))
        if not (shortfall := open_shortfall(current, metric, settings)):
            continue
        if earlier and shortfall.since in earlier:
            limits.append(_loss_limit(earlier[shortfall.since], metric, given, f"release {shortfall.since}"))
        else:
            limits.append(_total_limit(comparison.loss(metric) + shortfall.loss, metric, given, shortfall.since))
    # A model that learnt inverted labels beats the current one. Near a rate of one half, nothing else shows that.
    if current.valid_auc > 1 - REVERSED_AUC:
        auc = comparison.current["auc"]
        problem = (
            f"the current model ranks these rows backwards, with an AUC of {auc:.4f} where it had "
            f"{current.valid_auc:.4f}. Check whether the label is inverted"
        )
        lowest = min(REVERSED_AUC, 0.5 - 3 / math.sqrt(comparison.current["rows"]))
        limits.append(Limit("current_auc", auc, lowest, None, "promotion", problem))
    return judge_limits("promotion", limits, comparison.current["rows"], folder)


def _loss_limit(comparison: Comparison, metric: str, given: float | None, rival: str) -> Limit:
    """A limit that the user gave holds for the measured loss. Without one, the loss must be beyond its interval."""
    loss, difference = comparison.loss(metric), comparison.differences[metric]
    low, high = difference.interval(LEVEL)
    problem = (
        f"validation {NAMES[metric]} is {comparison.candidate[metric]:.4f}, and {rival}'s "
        f"{comparison.current[metric]:.4f}: a difference of {difference.value:+.4f} "
        f"({LEVEL:.0%} interval {low:+.4f} to {high:+.4f})"
    )
    column = f"{metric}_loss_against_{rival.replace(' ', '_')}"
    if given is None:
        return Limit(f"least_{column}", loss.interval(LEVEL)[0], None, _allowed(metric, given), "promotion", problem)
    problem += f", over the limit of {given:g}"
    return Limit(column, loss.value, None, _allowed(metric, given), "promotion", problem)


def _total_limit(total: Difference, metric: str, given: float | None, since: int) -> Limit:
    low, high = total.interval(LEVEL)
    form = ".4f" if metric == "auc" else ".1%"
    problem = (
        f"since release {since}, the losses in {NAMES[metric]} add up to {total.value:{form}} "
        f"({LEVEL:.0%} interval {low:{form}} to {high:{form}})"
    )
    return Limit(f"least_total_{metric}_loss", low, None, _allowed(metric, given), "promotion", problem)


def _allowed(metric: str, given: float | None) -> float:
    return (USUAL_LOSSES[metric] if given is None else given) + ROUNDING


def _label_rate(shards: Shards, split: str) -> float:
    """Kept off 0 and 1, which one huge weight can round it to."""
    return min(max(shards.positive_weight(split) / shards.weight(split), 1e-15), 1 - 1e-15)


def _odds(rate: float) -> float:
    return rate / (1 - rate)
