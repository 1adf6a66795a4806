"""`init` reads whatever `stats` reads, and takes no number or date for a category."""

import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from fieldwise import InputError
from jobs.commands import init
from tests.helpers import command, run_job
from tests.sources import assert_read_as, numbered

_random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"x": _random.normal(size=300).round(2), "c": np.resize([*"abc"], 300), "y": _random.integers(0, 2, 300)}
)
DAYS = pd.date_range("2026-01-01", periods=60).repeat(5)
MINUS = "\N{MINUS SIGN}"


def guess(path, label="y"):
    return init.run(str(path), label, f"{path}.yaml").to_document()


def signed(pattern, values=ROWS["x"]):
    return [(pattern if value < 0 else "{}").format(abs(value)) for value in values]


NUMBERS = {
    "a minus sign": signed(MINUS + "{}"),
    "a dash": signed("\N{EN DASH}{}"),
    "a trailing minus": signed("{}-"),
    "brackets": signed("({})"),
    "few values": signed(MINUS + "{}", np.resize([-1, 0, 1], 300)),
    "narrow spaces": [f"{value:,}".replace(",", "\N{NARROW NO-BREAK SPACE}") for value in range(1000, 1060)] * 5,
    "a currency": [f"{value} EUR" for value in range(60)] * 5,
    "rupees": [f"₹{value}" for value in range(60)] * 5,
}
DATES = ["%d %b %Y", "%-d %B %Y", "%b %d, %Y", "%d-%b-%y", "%d%b%Y", "%a, %d %b %Y %H:%M:%S GMT", "%c", "%Y年%m月%d日"]
DATES += ["%d. März %Y", "%d de enero de %Y", "%Y%m%dT%H%M%SZ", "%m/%d/%Y, %I:%M %p", "%Y-%b-%d"]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        *(pytest.param(values, "numbers, but", id=name) for name, values in NUMBERS.items()),
        *(pytest.param(DAYS.strftime(pattern), "a time", id=pattern) for pattern in DATES),
    ],
)
def test_numbers_and_dates_in_odd_spellings_are_left_out_with_the_reason(tmp_path, values, reason):
    ROWS.assign(odd=values).to_csv(tmp_path / "a.csv", index=False)

    assert guess(tmp_path / "a.csv")["left_out"]["odd"].startswith(reason)


@pytest.mark.parametrize("values", [["18-24", "25-34", "65+"], ["May", "June", "July"], ["Mar 5", "market 12", "1+"]])
def test_categories_that_resemble_them_stay(tmp_path, values):
    ROWS.assign(group=np.resize(values, 300)).to_csv(tmp_path / "a.csv", index=False)

    assert "group" in guess(tmp_path / "a.csv")["categorical"]


def test_a_spreadsheets_day_numbers_give_the_split(tmp_path):
    ROWS.assign(date=46023 + np.arange(300) // 5).to_csv(tmp_path / "a.csv", index=False)

    assert guess(tmp_path / "a.csv")["split"] == {"time": "date", "valid_from": 46071, "test_from": 46077}


def test_a_null_partition(tmp_path):
    ROWS.assign(c=ROWS["c"].where(ROWS["c"] != "c")).to_parquet(tmp_path / "t", partition_cols=["c"])

    result = guess(tmp_path / "t")

    assert (result["rows"], result["categorical"]) == (300, ["c"])


def test_the_last_column_is_the_last_within_the_files(tmp_path):
    (tmp_path / "t/day=1").mkdir(parents=True)
    ROWS.to_csv(tmp_path / "t/day=1/a.csv", index=False, header=False)

    assert guess(tmp_path / "t", "-1")["label"] == "_c2"


def test_json_has_the_types_that_spark_gives_it(spark, tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '\ufeff{"row": 0, "y": 0, "quoted": 1.50, "id": 5, "rate": 1, "ts": "2026-01-08", "flag": true, "any": true}'
        "\n\n"
        '[{"row": 1, "y": 1, "quoted": "2", "id": 6, "rate": 1e-3, "any": 1, "empty": null, "later": 7}]\n'
    )
    expected = {"quoted": ["1.50", "2"], "id": [5, 6], "rate": [1, 0.001], "ts": ["2026-01-08", None]}
    expected |= {"flag": [True, None], "any": ["true", "1"], "empty": [None, None], "later": [None, 7]}

    assert_read_as(spark, tmp_path / "a.jsonl", expected)


def test_json_with_a_quoted_number_large_ids_and_lists(tmp_path):
    records = ROWS.assign(ad_id=np.resize(np.array([2**64 - 1, 2**64 - 2], "u8"), 300)).to_dict("records")
    records[3] |= {"x": "0.5", "tags": ["a"]}
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))

    result = guess(tmp_path / "a.jsonl")

    assert (result["numeric"], result["categorical"]) == (["x"], ["c", "ad_id"])
    assert result["left_out"] == {"tags": "holds lists"}


def test_a_malformed_line_of_json_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1, "y": 0}\n{"x": 2, "y"\n')

    with pytest.raises(InputError, match=r"line 2 of .*a\.jsonl"):
        guess(tmp_path / "a.jsonl")


def test_delta_with_text_in_structs_and_lists(tmp_path):
    write_deltalake(tmp_path / "t", ROWS.assign(user=[{"name": "a"}] * 300, tags=[["a"]] * 300))

    result = guess(tmp_path / "t")

    assert (result["rows"], list(result["left_out"])) == (300, ["user", "tags"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("properties", "change", "expected"),
    [
        ("'delta.enableTypeWidening' = true", "ALTER TABLE {} ALTER COLUMN x TYPE double", {"x": [1.0, 2.0]}),
        ("'delta.columnMapping.mode' = 'name'", "ALTER TABLE {} RENAME COLUMN x TO z", {"z": [1, 2]}),
        ("'delta.enableDeletionVectors' = true", "DELETE FROM {} WHERE x = 1", {"x": [2]}),
    ],
)
def test_delta_features(spark, tmp_path, properties, change, expected):
    table = f"delta.`{tmp_path}/t`"
    rows = "SELECT id AS row, id AS y, int(id + 1) AS x FROM range(0, 2, 1, 1)"
    spark.sql(f"CREATE TABLE {table} USING delta TBLPROPERTIES ({properties}) AS {rows}")
    spark.sql(change.format(table))

    assert_read_as(spark, tmp_path / "t", expected)


def test_an_escape_beyond_the_first_lines_is_found(tmp_path):
    (tmp_path / "a.csv").write_text(ROWS.to_csv(index=False) + '1,"say \\"hi\\"",0\n')

    assert guess(tmp_path / "a.csv")["options"]["escape"] == "\\"


def test_odd_parquet_columns_are_left_out_and_the_config_runs(spark, tmp_path):
    (tmp_path / "t").mkdir()
    for start, code in ((0, 7), (300, "a")):
        odd = {"wait": np.arange(300).astype("m8[s]"), "at": pa.array(range(300), pa.int32()).cast(pa.time32("s"))}
        rows = numbered(start, x=ROWS["x"].to_numpy("f2"), code=[code] * 300, **odd)
        pq.write_table(rows, tmp_path / f"t/{start}.parquet")

    result = guess(tmp_path / "t")

    assert set(result["left_out"]) == {"wait", "at", "code"}
    assert list(run_job("stats", result["config"])["numeric"]) == ["x"]


def test_a_name_that_the_locale_cannot_print_is_escaped(tmp_path):
    (tmp_path / "clicks.csv").write_text("x,Größe,y\n" + "".join(f"{row % 7},,{row % 2}\n" for row in range(100)))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    done = command("init", "clicks.csv", "--label", "y", cwd=tmp_path, env=os.environ | ascii_only)

    assert done.returncode == 0, done.stderr
    assert r"Left out: Gr\xf6\xdfe" in done.stdout
