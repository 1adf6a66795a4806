import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from fieldwise.config.settings import TrainSettings
from tests.training.scenarios import as_scored, metric_rows
from training.engines import start_engine
from training.evaluation.binary_metrics import BinaryAccumulator

ENGINE = start_engine(TrainSettings(device="cpu"))


def measure(logits, labels):
    metrics = BinaryAccumulator({}, grouped=False)
    metrics.add(as_scored(logits, labels))
    return metrics.result(ENGINE).to_document()


def by_scikit_learn(logits, labels, weights, groups):
    scores, weights = expit(logits.astype(float)), weights.astype(float)
    rate, loss = np.average(labels, weights=weights), log_loss(labels, scores, sample_weight=weights)
    mixed = [own for group in set(groups) - {0} if len(set(labels[own := groups == group])) == 2]
    aucs = [roc_auc_score(labels[own], scores[own], sample_weight=weights[own]) for own in mixed]
    return {
        "rows": len(labels),
        "auc": roc_auc_score(labels, scores, sample_weight=weights),
        "logloss": loss,
        "normalized_entropy": loss / log_loss(labels, np.full(len(labels), rate), sample_weight=weights),
        "predicted_over_observed": np.average(scores, weights=weights) / rate,
        "gauc": np.average(aucs, weights=[weights[own].sum() for own in mixed]),
    }


def test_weighted_metrics_match_scikit_learn_overall_and_by_slice():
    logits, labels, weights, sites, groups = rows = metric_rows()
    metrics = BinaryAccumulator({"site": ["a", "b", "c", "never seen"]}, grouped=True)
    for part in np.array_split(np.arange(len(labels)), 40):
        metrics.add(as_scored(*(column[part] for column in rows)))

    found = metrics.result(ENGINE).to_document()

    slices = found.pop("slices")["site"]
    assert found == pytest.approx(by_scikit_learn(logits, labels, weights, groups), abs=2e-6)
    assert list(slices) == ["a", "b", "c"]
    for site, sliced in enumerate(slices.values()):
        own = sites[:, 0] == site
        assert sliced == pytest.approx(by_scikit_learn(logits[own], labels[own], weights[own], groups[own]), abs=2e-5)


def test_auc_is_close_to_exact_at_a_click_rate_of_two_in_a_thousand():
    random = np.random.default_rng(0)
    logits = random.normal(-6.3, 0.4, 500_000)
    labels = random.random(len(logits)) < expit(logits)

    assert labels.mean() == pytest.approx(0.002, rel=0.1)
    assert measure(logits, labels)["auc"] == pytest.approx(roc_auc_score(labels, logits), abs=1e-6)


def test_slices_keep_their_precision_among_many_values():
    random = np.random.default_rng(0)
    logits, sites = random.normal(-2, 0.3, 100_000), random.integers(0, 100, (100_000, 1))
    labels = random.random(len(logits)) < expit(logits)
    metrics = BinaryAccumulator({"site": list(map(str, range(100)))}, grouped=False, typical_logit=-2)
    metrics.add(as_scored(logits, labels, slice_ids=sites))

    found = [sliced.auc for sliced in metrics.result(ENGINE).slices["site"].values()]

    exact = [roc_auc_score(labels[sites[:, 0] == site], logits[sites[:, 0] == site]) for site in range(100)]
    np.testing.assert_allclose(found, exact, atol=5e-5)


def test_ties_count_half_and_an_undefined_metric_is_none():
    assert measure([0.0, 0.0, 1.0], [0, 1, 1])["auc"] == 0.75
    assert measure([0.0], [0]) == pytest.approx(
        {"rows": 1, "auc": None, "logloss": np.log(2), "normalized_entropy": None, "predicted_over_observed": None}
    )
    assert measure([], [])["logloss"] is None
