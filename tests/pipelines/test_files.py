import gzip
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise import InputError, Statistics
from fieldwise.config.loading import load_config
from fieldwise.config.settings import CsvOptions
from fieldwise.data.split import Split
from fieldwise.errors import FieldwiseError
from fieldwise.stats.origin import Origin
from jobs.commands import stats as stats_job
from jobs.workspace import Workspace
from pipelines.sources.csv_reader import CsvFile
from pipelines.statistics import fit_statistics
from tests.helpers import run_job, write_config

pytestmark = pytest.mark.usefixtures("spark")

ROLES = {"numeric": ["x"], "categorical": ["c"], "statistics": {"min_count": 1}}
COLUMNS = {"x": [1.5, None, 260], "c": ['say "hi",\nbye', "7", "é"], "y": [0, 1, 1], "split": ["train"] * 3}
CLEAN = 'x,c,y,split\n1.5,"say ""hi"",\nbye",0,train\n,7,1,train\n260,é,1,train\n'
EXPECTED = Statistics.fit(COLUMNS, numeric=["x"], categorical=["c"], label="y", min_count=1).id


def fitted_id(folder, source, **keys):
    with Workspace(load_config(write_config(folder, source=source, **ROLES | keys))) as workspace:
        config = workspace.config
        table = workspace.table
        workspace.spark()
        fields = config.plan_fields(table.columns)
        split = Split.of(config, table.columns)
        return fit_statistics(table, fields, config.task, split, Origin()).statistics.id


def with_separator(separator):
    return CLEAN.replace(",", separator).replace(f'""{separator}', '"",')


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", CLEAN.encode(), {}),
        ("A.CSV.GZ", gzip.compress(CLEAN.encode()), {}),
        ("excel.csv", CLEAN.replace("train\n", "train\r\n\r\n").encode("utf-8-sig"), {}),
        ("spaced.csv", CLEAN.replace("\n,7,1,train", "\n  \n , 7, 1, train").encode(), {}),
        ("a.tsv", with_separator("\t").encode(), {}),
        (
            "german.csv",
            with_separator(";").replace("1.5", "1,5").encode("cp1252"),
            {"sep": ";", "decimal": ",", "encoding": "cp1252"},
        ),
        ("pandas.csv", CLEAN.replace("260", "260.0").replace(",7,", "NA,7.0,").replace(",1,", ",True,").encode(), {}),
        (
            "bare [1].txt",
            CLEAN.replace("x,c,y,split", "A title").encode(),
            {"skip_rows": 1, "header": False, "columns": list(COLUMNS)},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_csv_file_as_people_save_it_gives_the_clean_result(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)

    assert fitted_id(tmp_path, {"path": name, "options": options}) == EXPECTED


def test_csv_files_are_matched_by_header_and_can_be_filtered(tmp_path):
    (tmp_path / "days").mkdir()
    (tmp_path / "days/1.csv").write_text(CLEAN.replace("260,é,1,train\n", ""))
    (tmp_path / "days/2.csv").write_text("split,y,c,x\ntrain,1,é,260\ntrain,1,z,999.5\n")
    (tmp_path / "days/0.csv").touch()
    (tmp_path / "days/_SUCCESS").write_text("done")

    assert fitted_id(tmp_path, {"path": "days", "where": "x < 300 OR x IS NULL"}) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_separator(";").encode(), "`source.options.sep`|`sep`"),
        (CLEAN.replace("260,", "260,5,").encode(), "Expected 4 columns, got 5"),
        (CLEAN.replace("260", "2 6").encode(), "a.csv: Column 'x' has 1 of 3 values .* such as '2 6'"),
        (CLEAN.replace("260,é", '260,"é').encode(), "Expected 4 columns"),
        (CLEAN.encode("cp1252"), "`encoding`"),
        (CLEAN.encode("utf-16"), "`encoding`"),
        (CLEAN.replace("x,c,", "x,x,").encode(), "'c'|'x' occurs 2 times"),
        (b"A title,,,\n" + CLEAN.encode(), "no column 'y'.*`skip_rows`"),
        (b"", "Empty CSV"),
        (b"x,c,y,split\n", "no train rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_csv_file_that_cannot_be_read_for_certain_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)

    with pytest.raises(InputError, match=message):
        run_job("stats", write_config(tmp_path, source="a.csv", **ROLES))


@pytest.mark.parametrize(("last", "message"), [("d", "never closed"), ('"d', "between stray quotes")])
def test_a_stray_quote_never_swallows_rows(tmp_path, last, message):
    (tmp_path / "a.csv").write_text(f'x,y,split,note\n1,0,train,a\n2,1,train,"b\n3,0,train,c\n4,1,train,{last}\n')
    config = write_config(tmp_path, source="a.csv")

    with pytest.raises(InputError, match=message):
        run_job("stats", config)
    assert run_job("stats", config, "source.options.quote=null")["rows"] == 4


@pytest.mark.parametrize("padding", range(3))
def test_columns_are_read_by_position_from_a_long_file_of_wide_characters(tmp_path, padding):
    (tmp_path / "a.csv").write_text("x,x,," + " " * padding + "\n" + "東京都千代田区,1,2,\n" * 60_000)
    file = CsvFile(str(tmp_path / "a.csv"), CsvOptions(columns=["a", "b", "c", "d"]))

    rows = pa.Table.from_batches(file.read(pa.schema({"b": pa.float64()})))

    assert rows["b"].to_pylist() == [1] * 60_000
    assert CsvFile(file.location, CsvOptions()).columns == ["x", "x", "Unnamed: 2", "Unnamed: 3"]


@pytest.mark.parametrize("where", [None, "y >= 0"])
def test_parquet_from_other_writers_reads_alike_by_either_route(tmp_path, where):
    columns = COLUMNS | {
        "x": [Decimal("1.5"), None, Decimal("260")],
        "c": pa.array(COLUMNS["c"]).dictionary_encode(),
        "y": pa.array([0, 1, 1], pa.uint8()),
        "a.b `t`": np.array(["2026-01-01"] * 3, "M8[ns]"),
        "unused": [[1], [2], []],
    }
    folder = tmp_path / "a {b} 100%"
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "part [0].parquet")
    split = {"time": "a.b `t`", "valid_from": "2026-01-01T00:00:01"}

    assert fitted_id(tmp_path, {"path": folder.name, "where": where}, split=split) == EXPECTED


def test_folder_names_give_partition_columns(tmp_path):
    rows = pa.concat_tables([pa.table(COLUMNS), pa.table(COLUMNS | {"split": ["test"] * 3})])
    pq.write_to_dataset(rows, tmp_path / "t", partition_cols=["split"])

    assert fitted_id(tmp_path, "t") == EXPECTED


def test_a_broken_parquet_file_is_named(tmp_path):
    (tmp_path / "t").mkdir()
    pq.write_table(pa.table(COLUMNS), tmp_path / "t/a.parquet")
    (tmp_path / "t/b.parquet").write_bytes((tmp_path / "t/a.parquet").read_bytes()[:-20])

    with pytest.raises(InputError, match=r"b\.parquet"):
        run_job("stats", write_config(tmp_path, source="t"))


def test_a_file_rewritten_during_a_job_stops_it(tmp_path):
    config = write_config(tmp_path, source=pa.table(COLUMNS))

    with Workspace(load_config(config)) as workspace:
        assert workspace.snapshot.files
        pq.write_table(pa.table(COLUMNS | {"x": [7.0] * 3}), tmp_path / "data.parquet")
        with pytest.raises(FieldwiseError, match="changed while it was being read"):
            stats_job.run(workspace)
