"""Causes and tolerances, on one block of rows."""

import numpy as np
import pyarrow as pa
import pytest

from fieldwise import Statistics
from fieldwise.audit.causes import find_cause
from fieldwise.audit.log_columns import LogColumns
from fieldwise.audit.raw_rows import compare_rows, digest_rows, pack_rows
from fieldwise.audit.serving_log import check_block
from fieldwise.audit.tally import Tally
from fieldwise.config.settings import AuditSettings
from fieldwise.data.kinds.numeric.views import numeric_view
from tests.dirty import dirty_rows

RANDOM = np.random.default_rng(0)
ROWS = dirty_rows(2000) | {
    "price": RANDOM.normal(100, 15, 2000),
    "age": RANDOM.choice([-1.0, *range(20, 60)], 2000),
    "other_flag": RANDOM.random(2000) < 0.3,
    "day": 1.7e9 + RANDOM.integers(0, 86_400, 2000),
    "sparse": np.append(RANDOM.integers(1, 4, 1999) * (RANDOM.random(1999) < 0.05), 9999999999),
    "price__missing": RANDOM.normal(size=2000),
    "zip": RANDOM.choice(["007", "120", "450"], 2000),
}
ROWS = {name: values.astype(float) if values.dtype == bool else values for name, values in ROWS.items()}
ROWS["later"] = ROWS["day"] + RANDOM.integers(1, 600, 2000)
ROLES = {"numeric": ["*"], "categorical": ["colour", "zip"], "label": "y", "sentinels": {"age": [-1]}}
STATS = Statistics.fit(ROWS, **ROLES)
OLD = Statistics.fit({name: values[:300] for name, values in ROWS.items()}, **ROLES)
KEYS = pa.array(map(str, range(2000)))


def codes(tally):
    return {
        check.field: find_cause(STATS, check, finding.evidence, lambda: [OLD]).code
        for check, finding in tally.findings.items()
        if finding.evidence
    }


def logged(**columns):
    tally, log = Tally(STATS), pa.table(ROWS | columns)
    check_block(tally, None, LogColumns.find(STATS, [], AuditSettings(), log.column_names), log, KEYS, 1e-4)
    return codes(tally)


def served(**columns):
    tally = Tally(STATS)
    compare_rows(tally, KEYS, pack_rows(STATS, pa.table(ROWS | columns)), pack_rows(STATS, pa.table(ROWS)))
    return codes(tally)


def view(name, kind, raw=None, stats=STATS):
    return numeric_view(stats[name], kind, np.asarray(ROWS[name] if raw is None else raw, float))


def z32(name):
    return (ROWS[name].astype("f4") - np.float32(STATS[name].mean)) / np.float32(STATS[name].std)


@pytest.mark.parametrize(
    ("column", "values", "code"),
    [
        ("price__input", ROWS["price"], "unstandardised"),
        ("price__input", view("price", "z"), "other_view"),
        ("price__z", view("price", "input"), "other_view"),
        ("price__z", (ROWS["price"] - ROWS["price"].mean()) / ROWS["price"].std(ddof=1), "other_moments"),
        ("price__input", ROWS["price"] - ROWS["price"].mean(), "other_moments"),
        ("flag__z", (ROWS["flag"] - 0.1) / 0.3, "other_moments"),
        ("mostly_zero__z", (ROWS["mostly_zero"] - 1) / 3, "other_moments"),
        ("time__z", (ROWS["time"] - 1.7e9 - 24) / STATS["time"].std, "other_moments"),
        ("price__input", view("price", "input", stats=OLD), "stale"),
        ("price__bucket", view("price", "bucket", stats=OLD), "stale"),
        ("price__z", view("price", "z").clip(-2, 2), "clipped"),
        ("price__z", np.zeros(2000), "constant"),
        ("price__z", np.full(2000, np.nan), "lost"),
        ("price__z", np.where(np.arange(2000) == 5, np.inf, view("price", "z")), "unknown"),
        ("price__z", view("price", "z", ROWS["normal"]), "swapped"),
        ("flag__input", view("other_flag", "input"), "swapped"),
        ("gaps__z", np.nan_to_num(view("gaps", "z")), "filled_zero"),
        ("gaps__bucket", np.nan_to_num(view("gaps", "bucket")), "filled_zero"),
        ("gaps__input", view("gaps", "input", np.nan_to_num(ROWS["gaps"], nan=-1)), "filled"),
        ("gaps__missing", np.zeros(2000, bool), "mask"),
        ("age__z", (ROWS["age"] - STATS["age"].mean) / STATS["age"].std, "sentinel"),
        ("time__z", z32("time"), "narrowed"),
        ("time__input", view("time", "input", ROWS["time"].astype("f4")), "narrowed"),
        ("time__bucket", view("time", "bucket", ROWS["time"].astype("f4")), "narrowed"),
        ("time__z", view("time", "z", ROWS["time"] * 1000), "unit"),
        ("mostly_zero__input", view("mostly_zero", "input", ROWS["mostly_zero"] * 100), "unit"),
        ("normal__z", view("normal", "z", ROWS["normal"] * 2.54), "unit"),
        ("zip__id", np.ones(2000), "unseen"),
        ("zip__id", STATS.ids(ROWS)[:, 1] + 1, "shifted"),
        ("zip__id", STATS.ids(ROWS)[:, 0], "swapped"),
        ("colour__id", STATS.ids(ROWS)[:, 0].clip(1), "filled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_transform_gets_its_cause(column, values, code):
    assert logged(**{column: values}) == {column.partition("__")[0]: code}


@pytest.mark.parametrize(
    ("columns", "code"),
    [
        ({"gaps": np.nan_to_num(ROWS["gaps"])}, "filled_zero"),
        ({"time": ROWS["time"].astype("f4")}, "narrowed"),
        ({"day": ROWS["day"].astype("f4")}, "narrowed"),
        ({"day": ROWS["day"] + RANDOM.integers(1, 60, 2000)}, "unknown"),
        ({"sparse": ROWS["sparse"] * (ROWS["sparse"] > 3)}, "constant"),
        ({"price": np.where(np.arange(2000) == 9, ROWS["normal"], ROWS["price"])}, "swapped"),
        ({"price": ROWS["price"] * 1.8 + 32}, "unit"),
        ({"flag": ROWS["flag"] * 100}, "unit"),
        ({"price": ROWS["normal"], "normal": ROWS["price"]}, "swapped"),
        ({"zip": ROWS["colour"]}, "swapped"),
        ({"zip": np.char.lstrip(ROWS["zip"], "0")}, "unknown"),
        ({"colour": [None] * 2000}, "lost"),
        ({"colour": np.char.upper(ROWS["colour"])}, "case"),
        ({"zip": ["none"] * 2000}, "constant"),
        ({"zip": ROWS["zip"].astype(int) + 1000}, "shifted"),
        ({"day": ROWS["day"] + 3600}, "shifted"),
        ({"price": -ROWS["price"], "normal": -ROWS["normal"]}, "unit"),
    ],
)
def test_a_wrong_raw_value_gets_its_cause_and_another_digest(columns, code):
    digests = [digest_rows(STATS, pa.table(rows), 2000) for rows in (ROWS, ROWS | columns)]
    differs = np.not_equal(*(pack_rows(STATS, pa.table(rows)).to_numpy(False) for rows in (ROWS, ROWS | columns)))

    assert served(**columns) == dict.fromkeys(columns, code)
    assert (digests[0] != digests[1]).tolist() == differs.tolist()


def test_what_the_model_cannot_tell_apart_is_no_fault():
    assert not logged(price__z=z32("price"), outlier__z=z32("outlier"), colour__id=STATS.ids(ROWS)[:, 0])
    assert not served(price=ROWS["price"].astype("f4"), age=view("age", "raw"), zip=ROWS["zip"].astype(int))


def test_a_small_error_beside_an_outlier_is_found():
    assert served(outlier=ROWS["outlier"] + 0.001 * (np.arange(2000) == 3)) == {"outlier": "unknown"}


def test_a_rare_fault_gathers_its_evidence_over_many_blocks():
    tally, is_wrong = Tally(STATS), np.arange(2000) % 100 == 0
    log = pa.table(ROWS | {"price__z": view("price", "z", ROWS["price"] * np.where(is_wrong, 100, 1))})
    names = LogColumns.find(STATS, [], AuditSettings(), log.column_names)

    for start in range(0, 2000, 100):
        check_block(tally, None, names, log.slice(start, 100), KEYS[start : start + 100], 1e-4)

    assert (codes(tally), tally.findings["price", "z"].value_mismatches) == ({"price": "unit"}, 20)


def test_a_filled_value_is_not_taken_for_a_swap_with_a_field_that_is_zero_there():
    row = np.isnan(ROWS["gaps"]) & (ROWS["mostly_zero"] != 0) & (ROWS["other_flag"] == 1)
    filled = np.where(np.cumsum(row) * row == 1, 0, ROWS["gaps"])

    assert logged(gaps__z=view("gaps", "z", filled)) == {"gaps": "filled_zero"}
