"""Categories that come and go, against fields that broke. The rows are synthetic."""

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.nights import living_ids
from fieldwise import Statistics
from fieldwise.audit.drift import drift_by_field, drift_readers, drift_values
from fieldwise.config.settings import DriftSettings
from fieldwise.shards.samples import Sample, Samples
from fieldwise.stats.summary import Summary

HASHED = {"hash": {"ad": 50}}
KINDS = pytest.mark.parametrize("settings", [{}, HASHED], ids=["vocabulary", "hashed"])


def ads(day, slots=200, rows=5000):
    return living_ids(1, slots, day, rows, seed=0)


def table(ids):
    return pa.table({"ad": np.char.add("ad", np.asarray(ids).astype(str))})


def effect(stats, train, valid, new, **limits):
    samples = Samples(None, *(Sample(table(ids), None, None) for ids in (train, valid)))
    summary = Summary.of(drift_values(stats, "ad", table(new)["ad"], drift_readers(stats, samples)))
    return drift_by_field(stats, {"ad": summary}, DriftSettings(**limits), samples)[0].effect


def fit(ids, **settings):
    return Statistics.fit(table(ids), [], ["ad"], **settings)


@KINDS
@pytest.mark.parametrize("slots", [12, 200])
def test_one_ad_with_4_percent_of_the_rows_may_end(settings, slots):
    shares = np.append(0.04, np.full(slots - 1, 0.96 / (slots - 1)))
    train, valid, new = np.random.default_rng(0).choice(slots, (3, 20_000), p=shares)

    assert effect(fit(train, **settings), train, valid, new[new != 0]) < 0.5


@KINDS
@pytest.mark.parametrize("slots", [60, 200, pytest.param(20_000, marks=pytest.mark.slow)])
def test_ads_may_live_a_month_under_frozen_statistics(settings, slots):
    stats = fit(np.concatenate([ads(day, slots) for day in range(3)]), **settings)
    for day in range(3, 60):
        train, valid, new = (ads(day + later, slots) for later in range(3))
        stats = fit(train, **settings).frozen_to(stats, max_size=100_000)
        assert effect(stats, train, valid, new) < 1, day


@KINDS
@pytest.mark.parametrize("slots", [5, 200, 3000])
@pytest.mark.parametrize(
    "fault", [lambda ids: ids + 10**6, lambda ids: np.full_like(ids, ids[0])], ids=["respelt", "one value"]
)
def test_a_field_whose_ids_all_change_drifts(settings, slots, fault):
    train = np.concatenate([ads(day, slots) for day in range(3)])

    assert effect(fit(train, **settings), train, ads(3, slots), fault(ads(4, slots))) > 1


@KINDS
def test_known_ids_that_are_dealt_anew_drift(settings):
    random = np.random.default_rng(0)
    train, valid, new = random.zipf(1.1, (3, 10_000)) % 200

    assert effect(fit(train, **settings), train, valid, new) < 1
    assert effect(fit(train, **settings), train, valid, random.permutation(200)[new]) > 1


def test_ids_that_never_outlive_their_day_do_not_drift():
    train, valid, new = (np.arange(5000) // 20 + 1000 * day for day in range(3))

    assert max(effect(fit(train, **settings), train, valid, new) for settings in ({}, HASHED)) < 1


def test_a_limit_on_unseen_categories_that_the_user_gave_holds():
    train, valid, new = np.random.default_rng(0).integers(0, 200, (3, 20_000))

    assert effect(fit(train), train, valid, new + 30) < 1 < effect(fit(train), train, valid, new + 30, unseen_rise=0.1)


@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_a_field_with_one_value_a_day_may_have_another_tomorrow(kind):
    train, valid, new = (pa.table({"weekday": np.repeat(days, 500)}) for days in ([0, 1, 2], [3], [4]))
    stats = Statistics.fit(train, **{kind: ["weekday"]})
    summaries = {"weekday": Summary.of(drift_values(stats, "weekday", new["weekday"]))}

    def effect_after(valid):
        samples = Samples(None, Sample(train, None, None), Sample(valid, None, None))
        return drift_by_field(stats, summaries, DriftSettings(), samples)[0].effect

    assert effect_after(valid) < 1 < effect_after(train)
