"""The audit of serving logs, on real Spark and Great Expectations. The data is synthetic."""

import json
import re
import traceback
from pathlib import Path
from types import SimpleNamespace

import great_expectations as gx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer, Statistics
from jobs import run_command
from jobs.audits.redaction import without_values
from jobs.cli.exit_codes import exit_code_of
from jobs.commands.audit import describe
from tests.helpers import QUICK, command, run_job, write_config
from tests.serving import FAULTS, ODD_NAME, ROLES, numbers, one_changed, replaced, requests, service_log


@pytest.fixture(scope="module")
def wide(spark, tmp_path_factory):
    """Yesterday's statistics lie beside today's model."""
    folder, rows = tmp_path_factory.mktemp("wide"), requests(1000)
    old = run_job("stats", write_config(folder, source=requests(1000, seed=99), **ROLES, **QUICK))
    config = write_config(folder, source=rows, **ROLES, **QUICK)
    scorer = Scorer.load(run_job("run", config)["bundle"])
    assert len(scorer.fields) == 300
    return SimpleNamespace(config=config, rows=rows, scorer=scorer, old=Statistics.load(old["folder"]))


@pytest.fixture(scope="module")
def narrow(spark, tmp_path_factory):
    rows = click_log(400, 5, 1)
    config = write_config(tmp_path_factory.mktemp("narrow"), source=rows, **ROLES | {"numeric": ["n*"]}, **QUICK)
    scorer = Scorer.load(run_job("run", config)["bundle"])
    return SimpleNamespace(config=config, rows=rows, scorer=scorer, log=scorer.log_rows(rows, ["request_id"]))


def audit(project, folder, log, *overrides, offline=None):
    pq.write_table(log, folder / "log.parquet", row_group_size=200_000)
    if offline is not None:
        pq.write_table(offline, folder / "offline.parquet")
        overrides = (*overrides, f"source.path={folder}/offline.parquet")
    return run_job("audit", project.config, *overrides, serving_log=str(folder / "log.parquet"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_field_of_300_is_named_with_its_cause(wide, tmp_path, fault):
    plant, fields, cause = FAULTS[fault]

    result = audit(wide, tmp_path, plant(wide.scorer, wide.rows, wide.old))

    assert (result["passed"], result["failed_fields"], list(result["causes"])) == (False, fields, fields)
    assert all(re.search(cause.format(old=wide.old.id), text) for text in result["causes"].values()), result["causes"]
    pages = [page.read_text() for page in Path(result["data_docs"]).parent.rglob("*.html")]
    assert not any(ODD_NAME in page for page in pages)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 21))
def test_a_clean_log_raises_no_alarm(wide, tmp_path, seed):
    """Fresh rows, in another order. The services compute in float32 or in float64, and some log fewer digits."""
    rows = requests(300, seed)
    log = service_log(wide.scorer, rows, np.float32 if seed % 2 else np.float64)
    if seed % 5 == 0:
        rounded = {name: numbers(log, name).round(10) for name in log.column_names if name[0] == "n"}
        log = replaced(log, **rounded, score=numbers(log, "score").round(6))

    result = audit(wide, tmp_path, log.take(np.random.default_rng(seed).permutation(250)), offline=rows)

    assert (result["passed"], result["causes"], result["rows_checked"]) == (True, {}, 250)
    assert result["checked"] == {"raw": 300, "input": 296, "z": 296, "bucket": 296, "id": 4, "score": 1, "stats_id": 1}


@pytest.mark.slow
def test_a_single_wrong_row_in_a_million_is_found(narrow, tmp_path):
    rows = click_log(1_000_000, 5, 1, seed=1)
    log = narrow.scorer.log_rows(replaced(rows, n0=one_changed(numbers(rows, "n0"), 654_321)), ["request_id"])

    result = audit(narrow, tmp_path, replaced(log, n2__input=one_changed(numbers(log, "n2__input"), 5)), offline=rows)

    assert (result["failed_fields"], result["rows_checked"]) == (["n0", "n2"], 1_000_000)
    found = [
        (finding["fault"], finding["value_mismatches"], finding["examples"][0]["key"]) for finding in result["findings"]
    ]
    assert found == [("raw", 1, {"request_id": "654321"}), ("transform", 1, {"request_id": "5"})]


def test_a_right_log_passes_and_a_wrong_one_is_printed_with_an_example(narrow, tmp_path):
    pq.write_table(narrow.log, tmp_path / "right.parquet")
    pq.write_table(
        replaced(narrow.log, n2__input=one_changed(numbers(narrow.log, "n2__input"))), tmp_path / "wrong.parquet"
    )

    right = run_command("audit", narrow.config, serving_log=str(tmp_path / "right.parquet"))
    wrong = run_command("audit", narrow.config, serving_log=str(tmp_path / "wrong.parquet"))

    assert (exit_code_of(right), exit_code_of(wrong)) == (0, 4)
    assert right.to_document()["join"] == {"matched": 400, "repeated_in_log": 0, "repeated_offline": 0}
    assert list(wrong.to_document()["findings"][0]["examples"][0]) == ["key", "logged", "expected", "raw"]
    assert "such as n2: {'key': {'request_id': '17'}, 'logged': " in describe(wrong)
    assert "Columns checked: stats_id 1, raw 6, input 5, id 1, score 1" in describe(wrong)


@pytest.mark.slow
def test_a_rare_fault_is_not_hidden_by_one_in_every_row(narrow, tmp_path):
    rows = narrow.rows
    wrong = replaced(rows, n1=100 * numbers(rows, "n1"), c0=["other", *rows["c0"].to_pylist()[1:]])

    result = audit(narrow, tmp_path, narrow.scorer.log_rows(wrong, ["request_id"]))

    assert [(finding["field"], finding["value_mismatches"]) for finding in result["findings"]] == [
        ("n1", 400),
        ("c0", 1),
    ]


@pytest.mark.slow
def test_the_number_of_spark_jobs_does_not_grow_with_the_fields(spark, wide, narrow, tmp_path):
    def jobs(project):
        spark.sparkContext.setJobGroup(group := str(project.config), "")
        wrong = replaced(project.rows, n0=one_changed(numbers(project.rows, "n0")))
        assert not audit(project, tmp_path, project.scorer.log_rows(wrong, ["request_id"]))["passed"]
        return len(spark.sparkContext.statusTracker().getJobIdsForGroup(group))

    assert 0 < jobs(wide) <= jobs(narrow) + 2  # Spark may plan a join either way


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda log: log.slice(0, 0), {"(log)": "no rows"}),
        (lambda log: replaced(log, request_id=numbers(log, "request_id") + 1000), {"(join)": "only 0 of 400"}),
        (lambda log: replaced(log, request_id=[*range(390), *[None] * 10]), {"(join)": "only 390 of 400"}),
        (lambda log: pa.concat_tables([log, log.slice(0, 2)]), {"(key)": "2 keys are not unique in the log"}),
        (lambda log: replaced(log, n0__input=[np.nan, *numbers(log, "n0__input")[1:]]), {"n0": "missing where"}),
    ],
    ids=["empty", "no match", "no keys", "repeated keys", "NaN for a value"],
)
def test_what_a_range_check_alone_would_pass_fails(narrow, tmp_path, spoil, cause):
    result = audit(narrow, tmp_path, spoil(narrow.log))

    ((name, text),) = cause.items()
    assert (result["passed"], list(result["causes"])) == (False, [name])
    assert text in result["causes"][name]


def test_a_key_that_is_twice_in_the_offline_table_fails(narrow, tmp_path):
    result = audit(narrow, tmp_path, narrow.log, offline=pa.concat_tables([narrow.rows, narrow.rows.slice(0, 1)]))

    assert result["causes"] == {"(key)": "1 keys are not unique in the offline table"}


@pytest.mark.slow
def test_a_log_may_be_delta_or_json_lines_under_other_names(narrow, tmp_path):
    names = {name: f"in.{name[:-7]}" for name in narrow.log.column_names if name.endswith("__input")}
    log = replaced(narrow.log, n3__input=one_changed(numbers(narrow.log, "n3__input")))
    log = log.rename_columns(names | {"request_id": "rid", "score": "p"})
    write_deltalake(tmp_path / "delta", log)
    lines = [json.dumps({name: value for name, value in row.items() if value is not None}) for row in log.to_pylist()]
    (tmp_path / "log.jsonl").write_text("\ufeff" + "\r\n".join([*lines, "", ""]))
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "cut.jsonl").write_text("\n".join(lines)[:-9])

    def run(name):
        settings = "audit={patterns: {input: 'in.{}'}, rename: {request_id: rid, score: p}, examples: 0}"
        return run_job("audit", narrow.config, settings, serving_log=str(tmp_path / name))

    for result in map(run, ("delta", "log.jsonl")):
        assert (result["failed_fields"], result["findings"][0]["examples"]) == (["n3"], [])
        assert result["checked"] == {"raw": 6, "input": 5, "id": 1, "score": 1, "stats_id": 1}
    assert run("empty.jsonl")["causes"] == {"(log)": "the log has no rows"}
    with pytest.raises(InputError, match="malformed or cut short"):
        run("cut.jsonl")


@pytest.mark.slow
def test_json_loses_neither_a_float32_nor_a_time_key_nor_an_input_that_is_always_null(spark, narrow, tmp_path):
    rows = replaced(narrow.rows, n0=narrow.rows["n0"].to_numpy() / 100 + np.float32(4000.7))
    rows = replaced(rows, ts=rows["ts"].cast(pa.timestamp("us", "UTC")))
    pq.write_table(rows, tmp_path / "offline.parquet")
    log = narrow.scorer.log_rows(rows, ["ts", "user_id"])
    spark.createDataFrame(replaced(log, n2__input=np.full(400, np.nan))).write.json(str(tmp_path / "log"))

    def run(*overrides):
        overrides = ("key=[ts, user_id]", f"source.path={tmp_path}/offline.parquet", *overrides)
        return run_job("audit", narrow.config, *overrides, serving_log=str(tmp_path / "log"))

    assert [(finding["field"], finding["cause_code"]) for finding in run()["findings"]] == [("n2", "lost")]
    assert run("audit.rename={n2__input: null}")["passed"]


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("In a.csv: Column 'ts' holds 'secret'", "In a.csv: Column 'ts' holds values that cannot be read"),
        ("Cannot read a.csv: bad byte in 'secret'", "Cannot read a.csv"),
        ("Something unforeseen about 'secret'", "The log or the source cannot be read"),
    ],
)
def test_only_a_beginning_that_holds_no_value_is_kept_of_an_error(message, kept):
    assert without_values(message) == kept


def test_hidden_examples_stay_out_of_errors_too(narrow, tmp_path):
    with pytest.raises(InputError, match=r"'n0' has 400 of 400 values read that are not numbers\. Correct"):
        audit(narrow, tmp_path, replaced(narrow.log, n0=["secret"] * 400), "audit.examples=0")


@pytest.mark.parametrize("time", ["secret", "2026-13-45T77:00:00Z"])
def test_hidden_examples_keep_a_bad_time_out_of_errors(narrow, tmp_path, time):
    rows = replaced(narrow.rows, ts=narrow.rows["ts"].cast(pa.timestamp("us", "UTC")))
    pq.write_table(rows, tmp_path / "offline.parquet")
    replaced(narrow.log, ts=[time] * 400).to_pandas().to_csv(tmp_path / "log.csv", index=False)
    overrides = ("key=[ts, request_id]", f"source.path={tmp_path}/offline.parquet", "audit.examples=0")

    with pytest.raises(InputError, match="Column 'ts'") as raised:
        run_job("audit", narrow.config, *overrides, serving_log=str(tmp_path / "log.csv"))

    assert time not in "".join(traceback.format_exception(raised.value))


@pytest.mark.slow
def test_a_raw_value_that_is_not_logged_is_not_compared_and_its_input_stands_in_for_it(narrow, tmp_path):
    log = narrow.scorer.log_rows(replaced(narrow.rows, n0=np.zeros(400), c0=["other"] * 400), ["request_id"])
    log = replaced(log.drop_columns("c0"), score=one_changed(numbers(log, "score")))
    setting = "audit.rename={n0: null, c0: null}"

    result = audit(narrow, tmp_path, log, setting)
    without_input = audit(narrow, tmp_path, log.drop_columns("n0__input"), setting)

    assert [(finding["field"], finding["value_mismatches"]) for finding in result["findings"]] == [("score", 1)]
    assert result["checked"] == {"raw": 4, "input": 4, "score": 1, "stats_id": 1}
    assert (without_input["passed"], without_input["checked"]) == (True, {"raw": 4, "input": 4, "stats_id": 1})


@pytest.mark.slow
def test_a_category_that_differs_is_shown_with_the_cause(narrow, tmp_path):
    ids = 2**60 + np.arange(400) % 9
    log = narrow.scorer.log_rows(replaced(narrow.rows, c0=ids + 1), ["request_id"])

    (finding,) = audit(narrow, tmp_path, log, offline=replaced(narrow.rows, c0=ids))["findings"]

    assert finding["cause"].endswith("(400 of 400 rows): the ids are off by +1")
    assert len(finding["examples"]) == 3
    for example in finding["examples"]:
        assert list(example) == ["key", "logged", "expected"]
        expected = ids[int(example["key"]["request_id"])]
        assert (example["logged"], example["expected"]) == (str(expected + 1), str(expected))


def test_a_score_is_not_blamed_alone_where_the_log_has_no_inputs(narrow, tmp_path):
    log = replaced(narrow.rows, score=1 - numbers(narrow.log, "score"))

    result = audit(narrow, tmp_path, log, "key=[]")

    assert re.search("lacks the inputs.*probability of the other label", result["causes"]["score"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("audit.examples=1", "no column 'n1' in .*log.parquet"),
        ("audit.rename={score: p}", "the log has no column 'p'"),
        ("audit.rename={request_id: null}", "matched by that key"),
        ("audit.patterns={z: 'z_{}'}", "matches no column"),
    ],
)
def test_a_column_that_cannot_be_found_is_named(narrow, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        audit(narrow, tmp_path, narrow.log.drop_columns("n1"), override)


@pytest.mark.slow
def test_the_command_exits_4_and_a_data_team_can_rerun_its_checkpoint(narrow, tmp_path):
    pq.write_table(replaced(narrow.log, n4__input=numbers(narrow.log, "n4")), tmp_path / "log.parquet")

    done = command("audit", narrow.config, "--serving-log", tmp_path / "log.parquet", "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["failed_fields"], result["rows_checked"]) == (4, ["n4"], 400)
    project = Path(result["data_docs"]).parents[4]
    context, lines = gx.get_context(project_root_dir=project), pd.read_parquet(project / "lines.parquet")
    checkpoint = context.checkpoints.get("serving_log")
    assert context.variables.analytics_enabled is False
    assert not checkpoint.run({"dataframe": lines}).success
    assert checkpoint.run({"dataframe": lines.assign(value_mismatches=0)}).success
