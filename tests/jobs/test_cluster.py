"""A standalone Spark cluster that gets Fieldwise as a wheel, with synthetic data on S3."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.shards.table import Shards, first_rows
from fieldwise.store import storage
from fieldwise.store.small_tables import SmallTable
from tests.helpers import QUICK, ROOT, by_split, command, run_job, write_config
from tests.infrastructure import LOOPBACK, Cluster, kill_tree, s3_server, two_hosts, wait_for

ROWS = click_log(4000, numeric=4, categorical=1)
SETTINGS = {"label": "clicked", "key": ["request_id"], "numeric": ["n?"], "categorical": ["c0"], **QUICK}
ON_SPARK = {"launcher": "spark", "workers": 2, "device": "cpu", "epochs": 2, "batch_size": 128}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        storage.filesystem("s3://ads")[0].mkdir("ads")
        SmallTable("s3://ads/clicks").replace(ROWS)
        yield environment


@pytest.fixture(scope="module")
def submitted(s3, tmp_path_factory):
    """A whole run, during which one of the two workers is killed."""
    folder, train = tmp_path_factory.mktemp("cluster"), ON_SPARK | {"engine": "horovod", "reader": "petastorm"}
    config = write_config(folder, source="s3://ads/clicks", output="s3://ads/out", **SETTINGS | {"train": train})
    with Cluster(folder, [(LOOPBACK, [])] * 2, cores=2) as cluster:
        arguments = ["run", config, "--result", folder / "result.json"]
        driver = cluster.submit(ROOT / "conf/submit.py", *arguments, uses_s3=True)
        wait_for(lambda: "Finished task" in cluster.log("driver").partition("Writing shards")[2], driver)
        kill_tree(cluster.workers[1])
        driver.wait()
    result = json.loads((folder / "result.json").read_text())
    assert (result["exit_code"], driver.returncode) == (0, 0), result
    return config, result, cluster.log("driver")


@pytest.mark.slow
def test_a_killed_worker_changes_no_count(submitted):
    log = submitted[2]
    shards = Shards.open(f"s3://ads/out/shards/{storage.children('s3://ads/out/shards')[0]}")

    assert "Lost executor" in log
    for split, rows in by_split(ROWS).items():
        packed = first_rows(shards, split, len(ROWS)).view(np.float32)
        assert np.array_equal(np.sort(packed[:, 2]), np.sort(shards.statistics.transform(rows)[:, 0]))
    assert shards.statistics["n0"].count == len(by_split(ROWS)["train"])


@pytest.mark.slow
def test_the_bundle_on_s3_gives_the_metrics_that_horovod_on_spark_reported(submitted):
    rows = by_split(ROWS)["test"]

    scores = Scorer.current("s3://ads/out").predict(rows)

    assert submitted[1]["metrics"]["test"]["auc"] == pytest.approx(roc_auc_score(rows["clicked"], scores), abs=1e-4)


@pytest.mark.slow
def test_arrow_reads_s3_too_and_releases_there_can_be_rolled_back_and_cleaned(submitted):
    config, first, _ = submitted
    shards = f"s3://ads/out/shards/{storage.children('s3://ads/out/shards')[0]}"

    second = run_job("run", config, "train={epochs: 1}", shards=shards)

    assert second["published"]
    assert run_job("rollback", config)["current"]["bundle"] == first["bundle"]
    assert second["bundle"] in run_job("clean", config, hours=0)["removed"]
    assert not storage.exists(second["bundle"])
    assert run_job("audit", config)["passed"]


@pytest.mark.slow
def test_local_spark_scores_from_s3_to_s3(submitted):
    with storage.writing("s3://ads/new/rows.parquet") as file:
        pq.write_table(ROWS.slice(0, 50), file)

    done = command("score", submitted[0], "--input", "s3://ads/new", "--output", "s3a://ads/scores")

    assert done.returncode == 0, done.stderr
    scores = sorted((row["request_id"], row["score"]) for row in SmallTable.open("s3://ads/scores").rows())
    expected = Scorer.current("s3://ads/out").predict(ROWS.slice(0, 50))
    np.testing.assert_allclose([score for _, score in scores], expected, atol=1e-6)


@pytest.mark.slow
def test_no_credential_reaches_an_artifact_a_log_or_a_report(submitted, s3):
    fs, folder = storage.filesystem("s3://ads")[0], submitted[0].parent
    logs = [*folder.glob("*.log"), *folder.glob("work*/*/*/std*"), folder / "result.json"]
    fs.invalidate_cache()
    stored = [name for name, info in fs.find("ads/out", detail=True).items() if info["size"]]
    contents = fs.cat(stored) | {str(path): path.read_bytes() for path in logs}

    secrets = [s3[name].encode() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    assert any(name.endswith("report.html") for name in contents)
    assert [name for name, content in contents.items() if any(secret in content for secret in secrets)] == []


@pytest.mark.parametrize("output", ["s3://key:hunter2@ads/out", "s3://ads/out?secret=hunter2"])
def test_a_credential_in_a_location_is_refused_and_not_repeated(tmp_path, output):
    with pytest.raises(InputError, match="holds a credential") as refusal:
        run_job("status", write_config(tmp_path, output=output))

    assert "hunter2" not in str(refusal.value)


OWN_SESSION = """
import json, sys
from pyspark.sql import SparkSession
from jobs import run_job

spark = SparkSession.builder.getOrCreate()
for engine in ("horovod", "ddp"):
    result = run_job("train", "config.yaml", [f"train.engine={engine}"], spark=spark, shards=sys.argv[1])
    json.dump(result, open(f"{engine}.json", "w"))
assert spark.range(3).count() == 3
"""


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2")
@pytest.mark.slow
def test_both_engines_train_across_two_hosts_on_the_callers_own_session(small_shards, tmp_path):
    model = {"backbone": {"name": "own_parts:Witness", "folder": str(tmp_path)}, "dim": 4}
    write_config(tmp_path, model=model, train=ON_SPARK | {"interface": "wire"})
    (tmp_path / "nightly.py").write_text(OWN_SESSION)

    with two_hosts() as hosts, Cluster(tmp_path, hosts, cores=1) as cluster:
        parts = Path(__file__).with_name("own_parts.py")
        driver = cluster.submit(tmp_path / "nightly.py", small_shards.table, py_files=[parts])
        assert driver.wait(240) == 0, cluster.log("driver")[-3000:]

    horovod, ddp = (json.loads((tmp_path / f"{engine}.json").read_text()) for engine in ("horovod", "ddp"))
    assert horovod["metrics"]["test"] == pytest.approx(ddp["metrics"]["test"], abs=1e-5)
    assert ddp["metrics"]["test"]["rows"] == small_shards.rows["test"]
    for engine in ("horovod", "ddp"):
        assert len({(tmp_path / f"{engine}-rank{rank}").read_text() for rank in (0, 1)}) == 2
