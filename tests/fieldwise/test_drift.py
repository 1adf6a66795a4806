import numpy as np
import pyarrow as pa
import pytest

from benchmarks.synthetic import click_log
from fieldwise import Statistics
from fieldwise.audit.drift import MEASURES, drift_by_field, drift_values
from fieldwise.config.settings import DriftSettings
from fieldwise.stats.summary import Summary


def drift(stats, rows, **settings):
    rows = pa.table(rows)
    summaries = {name: Summary.of(drift_values(stats, name, rows[name])) for name in stats.fields}
    return {record.field: record for record in drift_by_field(stats, summaries, DriftSettings.model_validate(settings))}


def test_the_measures_are_those_worked_out_by_hand():
    train = {"x": np.repeat([1, 2, 3, np.nan], [4000, 3000, 1000, 2000]), "c": np.repeat(["a", "b"], 5000)}
    new = {"x": np.repeat([1, 2, 9, np.nan], [2000, 2000, 2000, 4000]), "c": np.repeat(["a", "b", "z", ""], 2500)}

    found = drift(Statistics.fit(train, ["x"], ["c"]), new)

    old_shares, new_shares = np.array([0.4, 0.3, 0.1, 0.2]), np.array([0.2, 0.2, 0.2, 0.4])
    psi = ((new_shares - old_shares) * np.log(new_shares / old_shares)).sum()
    measures = [found["x"].value_of(measure) for measure in MEASURES]
    assert measures == pytest.approx([psi, 1 / 3, 0.2, 1 / 3, 0], abs=1e-3)
    assert (found["c"].missing_change, found["c"].unseen_rise) == pytest.approx((0.25, 1 / 3))
    assert list(found) == ["c", "x"]


@pytest.mark.parametrize(("train_rows", "rows"), [(300, 20_000), (20_000, 100), (20_000, 20_000)])
@pytest.mark.parametrize("min_count", [1, 10])
def test_fresh_rows_of_the_same_kind_do_not_drift(train_rows, rows, min_count):
    stats = Statistics.fit(click_log(train_rows, 100, 5), ["n*"], ["c?"], min_count=min_count)

    assert max(record.effect for record in drift(stats, click_log(rows, 100, 5, seed=1)).values()) < 1


def test_a_change_of_unit_shows_in_a_field_that_is_nearly_always_zero():
    train, new = (np.maximum(np.random.default_rng(seed).normal(size=20_000) - 2.3, 0) for seed in (0, 1))

    record = drift(Statistics.fit({"x": train}, ["x"]), {"x": 100 * new})["x"]

    assert record.psi < record.psi_limit
    assert record.quantile_distance > 3 * record.quantile_distance_limit


def test_empty_and_constant_fields_drift_when_they_come_to_life():
    stats = Statistics.fit({"empty": [np.nan] * 500, "constant": [7] * 500}, ["*"])

    same = drift(stats, {"empty": [np.nan] * 500, "constant": [7] * 500})
    changed = drift(stats, {"empty": [1.0] * 500, "constant": [8] * 500})

    assert [record.effect for record in same.values()] == [0, 0]
    assert all(record.out_of_range == 1 < record.effect for record in changed.values())


def test_the_most_specific_limit_holds_and_null_switches_one_off():
    rows = click_log(20_000, 3)
    fields = {"n1": {"psi": None}, "n*": {"psi": 0.5, "missing_change": 0.3}}

    found = drift(Statistics.fit(rows, ["n*"]), rows, out_of_range=0.2, fields=fields)

    limits = {
        name: [record.limit_of(m) for m in ("psi", "missing_change", "out_of_range")] for name, record in found.items()
    }
    assert (limits["n0"], limits["n1"]) == ([0.5, 0.3, 0.2], [None, 0.3, 0.2])


def test_a_sparse_field_that_dies_drifts():
    stats = Statistics.fit({"x": np.arange(10_000) % 33 == 0}, ["x"])

    assert drift(stats, {"x": np.zeros(5000)})["x"].effect > 1 >= drift(stats, {"x": np.zeros(100)})["x"].effect


def test_the_same_values_in_float32_do_not_drift():
    rows = {"constant": np.full(4000, 0.1), "few": np.resize([0.1, 0.2, 0.3, 0.7], 4000)}
    narrow = {name: values.astype("f4") for name, values in rows.items()}

    for train, new in ((rows, narrow), (narrow, rows)):
        assert [record.effect for record in drift(Statistics.fit(train, ["*"]), new).values()] == [0, 0]
