import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from fieldwise.gates.paired import Measured


def two_models(random, rows=2000):
    signal, other, noise = random.normal(size=(3, rows))
    labels = (random.random(rows) < 1 / (1 + np.exp(1.5 - signal))).astype(float)
    ours, theirs = (1 / (1 + np.exp(1.5 - logits.round(1))) for logits in (signal + 0.5 * other, signal + 0.2 * noise))
    return ours, theirs, labels, random.integers(0, 4, rows).astype(float)


def test_the_metrics_are_those_of_scikit_learn_with_ties_and_weights():
    scores, _, labels, weights = two_models(np.random.default_rng(0))

    metrics = Measured.of(scores, labels, weights).metrics

    assert metrics.auc == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    assert metrics.logloss == pytest.approx(log_loss(labels, scores, sample_weight=weights))


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_the_interval_covers_the_mean_difference_as_often_as_it_says(metric):
    random, differences = np.random.default_rng(0), []
    for _ in range(600):
        ours, theirs, *rows = two_models(random)
        differences.append(Measured.of(ours, *rows).minus(Measured.of(theirs, *rows))[metric])

    mean = np.mean([difference.value for difference in differences])
    intervals = [difference.interval(0.95) for difference in differences]
    assert np.mean([low < mean < high for low, high in intervals]) == pytest.approx(0.95, abs=0.025)
