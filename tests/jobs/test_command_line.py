"""The installed command, in processes of its own."""

import json
import os
import re
import shutil
import subprocess
import time
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic import click_log
from tests.helpers import BIN, QUICK, ROOT, command, run_job, write_config
from tests.jobs.week import SETTINGS as NIGHTLY
from tests.manual import documented
from training.engines.ddp import INIT_METHOD_VARIABLE

ROLES = {"label": "clicked", "numeric": ["n*"], "categorical": ["c?"], **QUICK}
NO_JAVA = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {"PATH": str(BIN)}


def result_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_the_demo_prints_its_auc_the_verdict_and_the_bundle(tmp_path):
    arguments = ["run", ROOT / "conf/demo.yaml", "--set", f"output={tmp_path}"]

    printed, result = command(*arguments), result_of(command(*arguments, "--json", env=NO_JAVA))

    assert f"Test:   AUC {result['metrics']['test']['auc']:.4f}" in printed.stdout
    assert "Audit:  passed" in printed.stdout
    assert f"Bundle: {result['bundle']} (published)" in printed.stdout
    assert result["metrics"]["test"]["auc"] > 0.65
    assert Path(result["report"]).is_file()


@pytest.mark.slow
def test_training_from_shards_needs_neither_java_nor_the_source(spark, tmp_path):
    config = write_config(tmp_path, source=click_log(1000, 3, 1), **ROLES)
    shards = run_job("shards", config)
    shutil.copytree(shards["table"], tmp_path / "on the GPU host")
    shutil.rmtree(tmp_path / "out")
    (tmp_path / "data.parquet").unlink()
    assert shutil.which("java", path=NO_JAVA["PATH"]) is None

    pair = ["--set", "train.workers=2", "--set", "train.engine=horovod", "--set", "train.reader=petastorm"]
    result = result_of(
        command("train", config, "--shards", "on the GPU host", "--json", *pair, env=NO_JAVA, cwd=tmp_path)
    )

    assert (result["stats_id"], result["metrics"]["test"]["rows"]) == (shards["stats_id"], shards["rows"]["test"])


@pytest.mark.parametrize("launcher", ["horovodrun", "torchrun"])
@pytest.mark.slow
def test_the_same_job_runs_under_an_outside_launcher(spark, tmp_path, launcher):
    config = write_config(tmp_path, source=click_log(1000, 3, 1), **ROLES).rename(tmp_path / "fieldwise.yaml")
    run_job("shards", config)
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PATH": f"{BIN}:{os.environ['PATH']}"}
    (words,) = documented(launcher)

    done = subprocess.run([*words, "--json"], capture_output=True, text=True, env=os.environ | variables, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    manifest = json.loads(Path(json.loads(line[line.index("{") :])["model"], "_manifest.json").read_text())
    assert (manifest["train"]["workers"], manifest["train"]["engine"] == "horovod") == (2, "--gloo" in words)


@pytest.mark.slow
def test_ranks_of_an_outside_launcher_all_end_with_the_error_of_rank_0(tmp_path):
    arguments = [BIN / "fieldwise", "train", write_config(tmp_path, **ROLES), "--json"]
    shared = {INIT_METHOD_VARIABLE: f"file://{tmp_path}/store", "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2"}

    def start(rank):
        variables = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
        return subprocess.Popen(arguments, stdout=subprocess.PIPE, env=variables)

    with start("0") as leader, start("1") as follower:
        reports = [json.loads(rank.communicate()[0]) for rank in (leader, follower)]

    assert (leader.returncode, follower.returncode) == (2, 2)
    assert reports[0] == reports[1]
    assert "no data at" in reports[1]["error"]


def own_parts_config(folder, **train):
    model = {
        "encoder": {"name": "own_parts:Tanh", "gain": 0.5},
        "backbone": "own_parts.Logistic",
    }
    shutil.copy(Path(__file__).with_name("own_parts.py"), folder)
    return write_config(folder, **ROLES | {"model": model, "train": {"epochs": 2, "device": "cpu"} | train})


@pytest.mark.slow
def test_a_users_own_parts_are_trained_exported_and_gated(spark, tmp_path):
    shards = Path(run_job("shards", write_config(tmp_path, source=click_log(1000, 3, 1), **ROLES))["table"])
    config = own_parts_config(tmp_path)

    assert result_of(command("run", config, "--json"))["passed"]

    sample = pq.read_table(shards / "_sample/test.parquet")
    pq.write_table(
        sample.drop_columns("c0").append_column("c0", pa.array(["new"] * len(sample))), shards / "_sample/test.parquet"
    )
    failed = command("audit", config, "--json")
    assert failed.returncode == 4
    assert json.loads(failed.stdout)["failed_fields"] == ["c0", "score"]


@pytest.mark.slow
def test_a_killed_job_leaves_no_rank_and_no_result_and_then_resumes(small_shards, tmp_path):
    config = own_parts_config(tmp_path, workers=2, epochs=10, patience=10)
    arguments = ["train", config, "--shards", small_shards.table, "--json"]
    with subprocess.Popen([BIN / "fieldwise", *arguments], stderr=subprocess.DEVNULL) as job:
        while not list(tmp_path.glob("out/checkpoints/[0-9a-f]*")) and job.poll() is None:
            time.sleep(0.02)
        ranks = psutil.Process(job.pid).children()
        listening = {link.laddr.ip for rank in ranks for link in rank.net_connections()}
        job.kill()

    assert (len(ranks), listening) == (2, {"127.0.0.1"})
    assert not [rank for rank in psutil.wait_procs(ranks, timeout=10)[1] if rank.status() != psutil.STATUS_ZOMBIE]
    assert not (tmp_path / "out/models").exists()
    resumed = command(*arguments)
    assert "Resuming after epoch" in resumed.stderr
    assert result_of(resumed)["metrics"]["valid"]["auc"] > 0.6


@pytest.mark.parametrize(
    ("job", "override", "message"),
    [
        ("stats", "lable=y", "Did you mean 'label'"),
        ("stats", "source.path=nowhere.csv", "no data at .*nowhere.csv"),
        ("stats", "numeric=[prize]", "Did you mean 'price'"),
        ("run", "model.encoder=dear", "Did you mean 'deer'"),
        pytest.param("stats", "numeric=[note]", "'note' has 1 of 1 values .* such as 'hello'", marks=pytest.mark.slow),
    ],
)
def test_bad_config_or_input_exits_2_with_one_message_and_no_stack_trace(tmp_path, job, override, message):
    (tmp_path / "a.csv").write_text("price,note,y,split\n1,hello,0,train\n")

    done = command(job, write_config(tmp_path, source="a.csv", numeric=["price"]), "--set", override, "--json")

    assert done.returncode == 2
    assert re.search(message, json.loads(done.stdout)["error"])
    assert done.stderr.count("Error") == 1
    assert not re.search(r"Traceback|\tat ", done.stderr)


def test_a_job_that_needs_java_says_so(tmp_path):
    done = command("stats", write_config(tmp_path, source=click_log(10, 1), **ROLES), env=NO_JAVA)

    assert done.returncode == 2
    assert "needs Java 25" in done.stderr


def test_a_day_that_is_not_over_exits_3_and_says_so_in_the_result_file(tmp_path):
    tomorrow = datetime.now().date() + timedelta(2)

    done = command("run", write_config(tmp_path, **NIGHTLY), "--date", tomorrow, "--result", tmp_path / "result.json")

    assert done.returncode == 3
    assert '"exit_code": 3' in (tmp_path / "result.json").read_text()


def test_flags_that_clash_leave_no_earlier_success_in_the_result_file(tmp_path):
    result = tmp_path / "result.json"
    result.write_text('{"exit_code": 0}')

    command("run", write_config(tmp_path, **NIGHTLY), "--cold-start", "--refresh-statistics", "--result", result)

    assert '"exit_code": 2' in result.read_text()
