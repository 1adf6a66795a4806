"""S3 as it behaves in production, against moto behind a gateway. The data is synthetic."""

import gc
import json
import select
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.config.settings import CsvOptions, SourceSettings
from fieldwise.errors import FieldwiseError, StorageError
from fieldwise.shards.table import Shards, first_rows
from fieldwise.store import storage
from fieldwise.store.small_tables import SmallTable
from pipelines.sources.csv_reader import CsvFile
from pipelines.sources.parquet_reader import ParquetFile, count_rows
from pipelines.sources.snapshot import pin_path
from tests.helpers import QUICK, run_job, write_config
from tests.infrastructure import s3_server
from tests.s3_gateway import S3Gateway

pytestmark = pytest.mark.slow

ROWS = click_log(3000, numeric=3, categorical=1)
SETTINGS = {
    "label": "clicked",
    "numeric": ["n?"],
    "categorical": ["c0"],
    **QUICK,
    "train": {"epochs": 4, "batch_size": 128},
}
OUTPUT = "s3://ads/team/out"
OUTAGES = {"SlowDown": 503, "InternalError": 500, "ExpiredToken": 400}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("s3")) as environment,
        S3Gateway(environment["AWS_ENDPOINT_URL"]) as gateway,
        pytest.MonkeyPatch.context() as patch,
    ):
        # The clients' own retries would only make the tests wait.
        for name, value in (environment | {"AWS_ENDPOINT_URL": gateway.url, "AWS_MAX_ATTEMPTS": "1"}).items():
            patch.setenv(name, value)
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        file_systems = type(storage.filesystem("s3://ads")[0])
        file_systems.clear_instance_cache()  # each remembers its server
        storage.filesystem("s3://ads")[0].mkdir("ads")
        yield gateway
        file_systems.clear_instance_cache()


@pytest.fixture
def gateway(server):
    server.reset()
    yield server
    server.reset()


def put_parquet(location, rows):
    with storage.writing(location) as file:
        pq.write_table(rows, file)


def put_marker(key):
    storage.filesystem("s3://ads")[0].call_s3("put_object", Bucket="ads", Key=key, Body=b"")


def only_the_teams_prefix(request):
    """The usual policy: objects under team/, and listings of those."""
    is_bulk_delete = request.method == "POST" and "delete" in request.query
    if not is_bulk_delete and not (request.key or request.query.get("prefix", "")).startswith("team/"):
        return 403, "AccessDenied", {}
    return None


ON_ONE_SPARK = """
import json, sys
from fieldwise.errors import FieldwiseError
from fieldwise.config.settings import SparkSettings
from jobs import run_job
from pipelines.spark.errors import spark_errors
from pipelines.spark.session import start_spark

retries = ("attempts.maximum", "retry.limit", "retry.throttle.limit")
conf = {f"spark.hadoop.fs.s3a.{name}": 1 for name in retries}
spark = start_spark(SparkSettings(master="local[1]", conf=conf), uses_s3=True)
results = {"run": run_job("run", sys.argv[1])}
results["score"] = run_job("score", sys.argv[1], input="s3://ads/team/new", output="s3://ads/team/scores")
for format in ("delta", "parquet"):
    try:
        with spark_errors():
            spark.read.format(format).load(f"s3a://ads/team/flaky_{format}").collect()
    except FieldwiseError as error:
        results[format] = error.report().to_document()
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def published(server, tmp_path_factory):
    """Under that policy: a run from a source with folder markers, and scoring of Delta tables."""
    put_parquet("s3://ads/team/clicks/day=1/part.parquet", ROWS)
    for marker in ("team/clicks/", "team/clicks/day=1/", "team/clicks/day=1_$folder$"):
        put_marker(marker)
    for table in ("new", "flaky_delta"):
        SmallTable(f"s3://ads/team/{table}").replace(ROWS.slice(0, 9).drop_columns("ts"))
    put_parquet("s3://ads/team/flaky_parquet/part.parquet", ROWS.slice(0, 9))
    config = write_config(tmp_path_factory.mktemp("run"), source="s3://ads/team/clicks", output=OUTPUT, **SETTINGS)

    def rule(request):
        if request.key.startswith("team/flaky_") and request.method == "GET":
            return 503, "SlowDown", {}
        return only_the_teams_prefix(request)

    server.reset()
    server.rule = rule
    done = subprocess.run([sys.executable, "-c", ON_ONE_SPARK, config], capture_output=True, text=True)
    requests = server.requests
    server.reset()
    assert done.returncode == 0, done.stderr
    return config, requests, json.loads(done.stdout.splitlines()[-1])


def test_a_policy_that_allows_one_prefix_is_enough_and_no_bucket_is_created(published, gateway):
    config, requests, results = published
    gateway.rule = only_the_teams_prefix

    assert results["run"]["published"]
    assert results["score"]["rows"] == 9
    assert len(Scorer.current(OUTPUT).predict(ROWS.slice(0, 3))) == 3
    assert run_job("clean", config, hours=0)["kept"] == [1]
    assert not [request for request in requests + gateway.requests if request.method == "PUT" and not request.key]


@pytest.mark.parametrize("format", ["delta", "parquet"])
def test_an_outage_that_spark_meets_exits_1_with_its_cause(published, format):
    report = published[2][format]

    assert report["exit_code"] == 1, report
    assert "SlowDown" in report["error"], report


def test_a_403_for_an_absent_key_is_checked_against_the_listing(gateway):
    """S3 answers so unless the whole bucket may be listed."""
    storage.write_bytes("s3://ads/team/some/file", b"1")
    gateway.rule = lambda request: (403, "", {}) if request.method == "HEAD" else only_the_teams_prefix(request)

    assert [storage.exists(f"s3://ads/team/{name}") for name in ("some", "some/file", "som")] == [True, True, False]
    assert not storage.is_visible("s3://ads/_delta_log")
    with pytest.raises(InputError, match="AccessDenied"):
        storage.exists("s3://ads/_delta_log")


def test_a_bucket_that_does_not_exist_is_named_and_not_created(gateway, tmp_path):
    with pytest.raises(InputError, match="NoSuchBucket"):
        run_job("stats", write_config(tmp_path, source=ROWS, output="s3://adds/out", **SETTINGS))

    assert not [request for request in gateway.requests if request.method == "PUT" and not request.key]


def test_folder_markers_are_no_data(published, gateway):
    for location in ("s3://ads/team/clicks", "s3://ads/team/clicks/day=?*", "s3://ads/team/click?/day=1"):
        snapshot = pin_path(SourceSettings(path=location), location)

        assert [file.location for file in snapshot.files] == ["s3://ads/team/clicks/day=1/part.parquet"]


def test_only_the_columns_that_are_used_are_fetched(gateway):
    values = np.random.default_rng(0).random((200, 10_000))
    put_parquet(location := "s3://ads/wide.parquet", pa.table({f"n{index}": row for index, row in enumerate(values)}))
    gateway.reset()

    columns = read_parquet_columns(location, ["n3", "n150"])

    assert np.array_equal(columns["n150"], values[150])
    assert gateway.bytes_sent < 0.03 * values.nbytes


def read_parquet_columns(location, names):
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    return pa.Table.from_batches(ParquetFile(location, count_rows(location), {}).read(schema))


def read_csv(location):
    return list(CsvFile(location, CsvOptions()).read(pa.schema([("n0", pa.float64())])))


def test_a_csv_file_is_fetched_in_few_requests(gateway):
    with storage.writing("s3://ads/long.csv") as file:
        csv.write_csv(click_log(50_000, 3), file)
    gateway.reset()

    assert sum(map(len, read_csv("s3://ads/long.csv"))) == 50_000
    assert len(gateway.requests) < 10


@pytest.mark.parametrize("code", OUTAGES)
def test_an_outage_at_any_request_exits_1_with_its_cause(published, gateway, code):
    with storage.writing("s3://ads/rows.csv") as file:
        csv.write_csv(ROWS.slice(0, 5), file)
    put_parquet("s3://ads/rows.parquet", ROWS.slice(0, 5))
    shards = Shards.open(f"{OUTPUT}/shards/{storage.children(f'{OUTPUT}/shards')[0]}")
    readers = [
        lambda: Scorer.current(OUTPUT, threads=1),
        lambda: pin_path(SourceSettings(path="s3://ads/team/clicks"), "s3://ads/team/clicks"),
        lambda: read_csv("s3://ads/rows.csv"),
        lambda: read_parquet_columns("s3://ads/rows.parquet", ["n0"]),
        lambda: first_rows(shards, "train", 1),
    ]

    for read in readers:
        gateway.reset()
        read()
        for failing in range(1, len(gateway.requests) + 1):
            gateway.reset()
            gateway.rule = lambda _, failing=failing: len(gateway.requests) >= failing and (OUTAGES[code], code, {})
            with pytest.raises(FieldwiseError, match=f"{code}|{OUTAGES[code]}") as failure:
                read()
            assert failure.value.exit_code == 1, failure.value


def test_a_failed_upload_is_aborted(gateway):
    fs = storage.filesystem("s3://ads")[0]

    def upload(error=None):
        with storage.writing("s3://ads/big") as file:
            file.write(bytes(1000))
            file.flush(force=bool(error))
            if error:
                raise error

    with pytest.raises(ZeroDivisionError):
        upload(ZeroDivisionError())
    for method in ("PUT", "POST"):  # a part, and the commit
        gateway.rule = lambda r, method=method: (
            r.method == method and "uploadId" in r.query and (500, "InternalError", {})
        )
        with pytest.raises(StorageError, match="InternalError"):
            upload()
    gc.collect()

    assert sum("uploads" in request.query for request in gateway.requests) == 3
    assert not fs.list_multipart_uploads("ads")
    assert not storage.exists("s3://ads/big")


def test_a_table_in_a_bucket_of_another_region_is_written(gateway):
    fs = storage.filesystem("s3://far")[0]
    fs.mkdir("far", region_name="eu-west-1")
    moved = (301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    gateway.rule = lambda request: request.region != "eu-west-1" and moved

    for number in (1, 2):
        assert SmallTable.open("s3://far/current").replace(pa.table({"number": [number]}))

    assert SmallTable.open("s3://far/current").rows() == [{"number": 2}]


ANSWERS_WHILE_LOADING = """
import os, sys, threading
from fieldwise import Scorer

def answer():
    while question := os.read(0, 1):
        os.write(1, question)

threading.Thread(target=answer, daemon=True).start()
Scorer.current(sys.argv[1])
"""


def test_other_threads_go_on_while_a_release_loads_from_a_slow_server(published, gateway):
    """The gateway holds each request until another thread of the service has answered, which a held GIL prevents."""
    arguments, answers, one_at_a_time = [sys.executable, "-c", ANSWERS_WHILE_LOADING, OUTPUT], [], threading.Lock()

    def ask(request):
        with one_at_a_time:
            service.stdin.write(b"?")
            has_answered = select.select([service.stdout], [], [], 30)[0]
            answers.append(service.stdout.read(1) if has_answered else None)

    gateway.rule = ask
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as service:
        assert service.wait() == 0

    assert set(answers) == {b"?"}


def test_a_forked_worker_loads_a_release_from_s3(published, gateway):
    assert subprocess.run([sys.executable, "-m", "tests.forked_worker", OUTPUT], timeout=120).returncode == 0
