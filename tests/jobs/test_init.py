"""From a file as someone saved it to a config that runs."""

import csv
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from fieldwise import InputError, Scorer, Statistics
from fieldwise.config.loading import load_config
from jobs.commands import init
from pipelines.sources.csv_reader import CsvFile
from tests.helpers import QUICK, run_job

_random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "price": np.where(_random.random(300) < 0.1, np.nan, _random.lognormal(size=300).round(2)),
        "visits": _random.integers(0, 9, 300),
        "shop": _random.choice(["north", "süd", 'the "old",\nmall', None], 300),
        "y": _random.integers(0, 2, 300),
    }
)
QUICKLY = [f"{key}={json.dumps(value | ({'epochs': 1} if key == 'train' else {}))}" for key, value in QUICK.items()]


def guess(folder, data, label="y"):
    """`data` is a DataFrame, the bytes of a file, or a path."""
    if isinstance(data, pd.DataFrame | bytes):
        (folder / "data.csv").write_bytes(data if isinstance(data, bytes) else data.to_csv(index=False).encode())
        data = folder / "data.csv"
    return init.run(str(data), label, str(folder / "config.yaml")).to_document()


def saved(encoding="utf-8", before="", **options):
    return (before + ROWS.to_csv(index=False, **options)).encode(encoding)


FORMS = {
    "clean": saved(),
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "windows": saved("utf-8-sig", lineterminator="\r\n"),
    "old mac": saved(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "utf-16": saved("utf-16", sep="\t"),
    "cp1252": saved("cp1252"),
    "no header": saved(header=False),
    "a title": saved(before="Clicks, by shop\n\n"),
    "a padded title": saved(before="Clicks,,,\n,,,\n"),
    "a title of several cells": saved(before="Report,2026,,\n"),
    "empty rows": saved() + b",,,\n,,,\n",
    "pandas' own names": ROWS.set_axis(range(4), axis=1).to_csv(index=False).encode(),
    "blank lines": saved(before="\n\n", lineterminator="\n\n"),
    **{f"missing as {marker}": saved(na_rep=marker) for marker in ("NA", "na", "?", "\\N", "-")},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_as_the_clean_table(tmp_path, form):
    config = load_config(guess(tmp_path, FORMS[form], label="y" if "title" in form else "-1")["config"])

    kinds = dict.fromkeys(config.numeric, pa.float64()) | dict.fromkeys([*config.categorical, config.label], "string")
    rows = pa.Table.from_batches(CsvFile(config.source.path, config.source.options).read(pa.schema(kinds)))

    pd.testing.assert_frame_equal(rows.rename_columns(list(ROWS)).to_pandas(), ROWS.astype({"visits": float, "y": str}))


@pytest.mark.parametrize(
    ("values", "positive"),
    [
        (["no", "YES"], None),
        (["FALSE", "true"], None),
        (["stayed", "left"], "left"),
        ([2, -1], "-1"),
        (["click", "null"], "null"),
    ],
)
def test_any_two_values_are_a_label_and_the_rarer_is_positive_unless_they_say(tmp_path, values, positive):
    is_second = np.arange(300) % 3 == 0
    rows = ROWS.assign(y=np.where(is_second, values[1], values[0]))

    result = guess(tmp_path, rows)

    assert result.get("positive") == positive
    assert np.array_equal(load_config(result["config"]).task.read({"y": pa.array(rows["y"])}), is_second)


def test_ids_and_leaks_are_named_and_left_out(tmp_path):
    rows = ROWS.assign(
        order_id=np.arange(300) * 7,
        token=[f"t{n:x}" for n in range(300)],
        refund=ROWS["y"] * ROWS["visits"].add(1),
        zip=_random.choice(["01234", "99501"], 300),
        weight=ROWS["visits"].astype(object).where(np.arange(300) != 5, "12 kg"),
    )

    result = guess(tmp_path, rows)

    assert (result["key"], result["leaks"]) == (["order_id"], ["refund"])
    assert (result["numeric"], result["categorical"]) == (["price", "visits"], ["shop", "zip"])
    assert set(result["left_out"]) == {"token", "refund", "weight"}
    assert "'12 kg'" in result["left_out"]["weight"]
    assert all(name in Path(result["config"]).read_text() for name in result["left_out"])


@pytest.mark.parametrize(
    ("column", "role"),
    [
        ({"revenue_per_day": _random.integers(10**7, 10**8, 300)}, "numeric"),
        ({"heat_index": _random.permutation(9000)[:300]}, "numeric"),
        ({"income": np.sort(_random.permutation(90_000)[:300])}, "numeric"),
        ({"userid": _random.integers(0, 30, 300)}, "categorical"),
        ({"site": _random.integers(10**17, 10**18, 30).repeat(10)}, "categorical"),
        ({"order_id": np.arange(300).clip(1)}, "left_out"),
        ({"when": pd.date_range("2026-01-01", periods=300).strftime("%d/%m/%Y")}, "left_out"),
        ({"part": np.resize(["train", "test"], 300)}, "left_out"),
        ({"views": [f"{value:,}" for value in _random.integers(1, 90_000, 300)]}, "left_out"),
        ({"later": 3 * ROWS["y"] + _random.random(300)}, "leaks"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_column_that_looks_like_something_else_gets_its_own_role(tmp_path, column, role):
    result = guess(tmp_path, ROWS.assign(**column).to_csv(sep="\t", index=False).encode())

    assert set(column) <= set(result[role])
    assert result["numeric"][:2] == ["price", "visits"]


GROUPED = [f"{value:,}".replace(",", ".") for value in _random.integers(1, 90_000, 300)]


@pytest.mark.parametrize(
    ("sep", "others", "role"),
    [
        (";", {}, "left_out"),
        ("\t", {}, "left_out"),
        (";", {"views": ["21.000", "980", "1.000"] * 100}, "left_out"),
        (";", {"rate": ["1,5", "2"] * 150}, "left_out"),
        (";", {"rate": ["1,5", "2"] * 150, "version": ["1.5", "2"] * 150}, "left_out"),
        (";", {"rate": ["1.5", "2"] * 150}, "numeric"),
        (";", {"views": ["0.125", *GROUPED[1:]]}, "numeric"),
        (";", {"views": ["21.0", "980.0", "1.615"] * 100}, "numeric"),
        (",", {}, "numeric"),
    ],
)
def test_a_point_that_may_separate_thousands_is_not_read_as_a_decimal_point(tmp_path, sep, others, role):
    rows = ROWS.drop(columns="price").assign(**{"views": GROUPED} | others)

    result = guess(tmp_path, rows.to_csv(sep=sep, index=False).encode())

    assert "views" in result[role]


def test_bars_within_a_value_are_not_taken_for_the_separator(tmp_path):
    result = guess(tmp_path, ROWS.assign(shop=_random.choice(["a|b|c|d|e|f", "g|h|i|j|k|l"], 300)))

    assert (result["options"]["sep"], result["categorical"]) == (",", ["shop"])


def test_a_headerless_first_row_with_only_its_label_is_no_title(tmp_path):
    rows = ROWS.assign(y=ROWS["y"].map({0: "no", 1: "yes"}))[["y", "price", "visits"]]

    assert guess(tmp_path, b"no,,\n" + rows.to_csv(index=False, header=False).encode(), "0")["rows"] == 301


def test_a_column_of_a_later_file_is_found_and_a_uuid_is_left_out(tmp_path):
    (tmp_path / "parts").mkdir()
    rows = pa.table(ROWS).append_column("trace", pa.array([_random.bytes(16) for _ in range(300)], pa.uuid()))
    pq.write_table(rows.drop_columns("visits"), tmp_path / "parts/1.parquet")
    pq.write_table(rows, tmp_path / "parts/2.parquet")

    result = guess(tmp_path, tmp_path / "parts")

    assert (result["numeric"], list(result["left_out"])) == (["price", "visits"], ["trace"])


@pytest.mark.parametrize(
    ("column", "key"),
    [
        ({"part": np.resize(["train", "train", "valid", "test"], 300)}, "column"),
        ({"created_at": pd.date_range("2026-01-01", periods=300, freq="h")}, "time"),
        ({"ts": 1.7e9 + np.arange(300) * 60.5}, "time"),
    ],
)
def test_a_column_of_splits_or_times_gives_the_split(tmp_path, column, key):
    result = guess(tmp_path, ROWS.assign(**column))

    assert [result["split"][key]] == list(column)
    assert result["numeric"] + result["categorical"] == ["price", "visits", "shop"]


@pytest.mark.parametrize(
    ("data", "label", "message"),
    [
        (ROWS, "pirce", "Did you mean 'price'"),
        (ROWS, "visits", "two values, but 'visits' has 9"),
        (ROWS.assign(y=1), "y", "only '1'"),
        (ROWS.assign(y=ROWS["y"].where(ROWS["visits"] > 0)), "y", "rows have no value for the label"),
        (FORMS["no header"], "y", "no header.*two values: _c3"),
        (b"", "y", "is empty"),
        (b",,,\n,,,\n", "y", "is empty"),
        (b"a,y\n", "y", "no rows"),
        (b"PK\3\4\0\0", "y", "no text file"),
        (saved() + b"1,2,a,0,extra\n", "y", "Expected 4 columns, got 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_guessed_is_named_and_no_config_is_written(tmp_path, data, label, message):
    with pytest.raises(InputError, match=message):
        guess(tmp_path, data, label)

    assert not (tmp_path / "config.yaml").exists()


def test_a_config_is_never_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")

    with pytest.raises(InputError, match="there already"):
        guess(tmp_path, ROWS)

    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_delta_table_is_read_without_spark(tmp_path):
    write_deltalake(tmp_path / "table", ROWS)

    assert guess(tmp_path, tmp_path / "table")["rows"] == 300


@pytest.mark.slow
def test_odd_names_and_parquet_types_run_to_a_model(spark, tmp_path):
    columns = {
        "a.b c": pa.array([Decimal(int(value)) / 4 for value in ROWS["visits"]]),
        "`); DROP TABLE t; --": ROWS["visits"] > 4,
        "价格*": ROWS["price"],
        "价格 [#1]: 'x'": ROWS["visits"].astype("int8"),
        "Лавка": ROWS["shop"],
        "did buy?": ROWS["y"].map({0: "left", 1: "bought"}),
    }
    pq.write_table(rows := pa.table(columns), tmp_path / "data.parquet")
    config = guess(tmp_path, tmp_path / "data.parquet", "did buy?")["config"]

    scorer = Scorer.load(run_job("run", config, *QUICKLY)["bundle"])

    assert scorer.fields == list(columns)[:-1]
    assert len(np.unique(scorer.predict(rows))) > 100


AS_SAVED = {
    "adult_title_row.csv.gz": ("14", {"skiprows": 1, "header": None, "skipinitialspace": True}),
    "bank_semicolons.csv.gz": ("y", {"sep": ";"}),
    "criteo_day0_no_header.tsv.gz": ("0", {"sep": "\t", "header": None}),
    "criteo_resaved_by_pandas.csv.gz": ("label", {}),
    "kdd2009_mostly_missing.csv.gz": ("churn", {}),
    "online_shoppers.csv.gz": ("Revenue", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AS_SAVED)
def test_a_real_file_runs_as_it_is_and_its_counts_and_means_are_those_of_pandas(spark, real_data, tmp_path, name):
    path = Path(os.environ["FIELDWISE_DATA"], "as_saved", name)
    label, options = AS_SAVED[name]
    expected = pd.read_csv(path, **options).rename(columns=lambda key: f"_c{key}" if isinstance(key, int) else key)
    guessed = guess(tmp_path, path, label)

    result = run_job("run", guessed["config"], *QUICKLY)

    rows = Statistics.load(result["bundle"]).rows + sum(metrics["rows"] for metrics in result["metrics"].values())
    assert (result["published"], rows) == (True, len(expected))
    scorer = Scorer.load(result["bundle"])
    score_without_values = scorer.predict({field: [None] for field in scorer.fields})
    for marker in guessed["options"].get("missing", ()):  # a service may pass them on
        assert scorer.predict({field: [marker] for field in scorer.fields}) == score_without_values
    fitted = run_job("stats", guessed["config"], "split={valid: 0, test: 0}")["numeric"]
    numeric = expected[guessed["numeric"]]
    assert {field: fitted[field]["count"] for field in fitted} == numeric.count().to_dict()
    assert {field: fitted[field]["mean"] for field in fitted} == pytest.approx(numeric.mean().to_dict())
