"""The parts that the main line is built from, without running a stage."""

from dataclasses import replace

import pytest

from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.errors import FieldwiseError
from fieldwise.gates.names import Gate
from fieldwise.store import layout
from fieldwise.store.manifests import DAMAGE_MARK, Manifest, read_manifest, write_manifest
from fieldwise.store.releases import Release, read_releases
from fieldwise.store.stages import Stage
from jobs.cli.app import app
from jobs.cli.exit_codes import exit_code_of
from jobs.command_names import Command
from jobs.gates.outcome import Outcome, describe_outcome
from jobs.gates.verdicts import GateResult, refusal, summarise_gates
from jobs.stages.launchers import ExternalLauncher
from jobs.stages.publish import publish
from jobs.stages.repair import repair_current
from jobs.workspace import Workspace
from tests.helpers import write_config


def result_of(gate, causes=None, day=None):
    causes = causes or {}
    return GateResult(
        gate=gate, passed=not causes, failed_fields=list(causes), causes=causes, rows_checked=1, data_docs=gate, day=day
    )


def test_the_table_of_commands_is_that_of_the_command_line():
    names = {command.name or command.callback.__name__ for command in app.registered_commands}

    assert names == set(Command)


def test_a_gate_that_is_overruled_does_not_count_against_the_verdict():
    results = [result_of(Gate.DRIFT, {"price": "moved"}), result_of(Gate.PARITY)]

    stopped = summarise_gates(results)
    accepted = summarise_gates(results, overruled={Gate.DRIFT})

    assert (exit_code_of(stopped), stopped.failed_gates, stopped.data_docs) == (4, ["drift"], "drift")
    assert (exit_code_of(accepted), accepted.causes, accepted.data_docs) == (0, {}, "parity")


def test_a_refusal_joins_the_causes_of_a_field_and_names_the_first_bad_day():
    later = result_of(Gate.DRIFT, {"price": "rose"}, "2026-03-09")
    earlier = result_of(Gate.DRIFT, {"price": "fell"}, "2026-03-08")

    verdict = refusal("Stopped.", [later, earlier]).verdict

    assert (verdict["day"], verdict["causes"], verdict["published"]) == ("2026-03-08", {"price": "rose; fell"}, False)
    assert "day" not in refusal("Stopped.", [result_of(Gate.LEAKS, {"price": "leaks"})]).verdict


def test_releasing_spark_leaves_the_callers_session_running(spark, tmp_path):
    with Workspace(load_config(write_config(tmp_path)), spark) as workspace:
        assert workspace.spark() is spark
        workspace.release_spark()
        assert workspace.spark() is spark

    assert spark.range(2).count() == 2


def test_damage_that_a_rerun_mends_gets_the_exit_code_that_is_retried(tmp_path):
    workspace = Workspace(load_config(write_config(tmp_path)))
    workspace.note_rebuildable(str(tmp_path))
    (tmp_path / DAMAGE_MARK).touch()

    with pytest.raises(FieldwiseError, match="Running this job again") as failure, workspace:
        raise InputError("A shard is cut short.")

    assert failure.value.exit_code == 1


def test_a_gate_that_failed_on_one_day_is_not_printed_as_passed():
    drifts = [result_of(Gate.DRIFT, day="2026-03-08"), result_of(Gate.DRIFT, {"price": "rose"}, "2026-03-09")]
    gates = summarise_gates([*drifts, result_of(Gate.LEAKS), result_of(Gate.PARITY)], overruled={Gate.DRIFT})
    others = {"current_metrics": None, "difference": None, "notes": [], "backfill": False, "published": True}

    lines = describe_outcome(Outcome(**dict(gates), report="report", bundle="bundle", **others)).splitlines()

    assert lines[1:3] == ["Gates:  passed leaks", "Gate drift (2026-03-09): FAILED on 1 rows, and was overruled"]


RELEASE = Release(
    bundle="bundles/first", stats_id="id", model="models/0123456789abcdef-012345", report="", valid_auc=0.7
)


def test_force_is_recorded_for_a_model_that_was_only_exported_again(tmp_path):
    output = str(tmp_path)
    publish(output, replace(RELEASE, overruled=["drift"]), seen=None)

    publish(output, replace(RELEASE, bundle="bundles/second", forced=True, overruled=["calibration"]), seen=None)

    (release,) = read_releases(output)
    assert (release.bundle, release.forced, release.overruled) == ("bundles/second", True, ["calibration", "drift"])


def test_only_rank_0_repairs_the_current_bundle(tmp_path, monkeypatch, caplog):
    config = load_config(write_config(tmp_path))
    publish(config.output, RELEASE, seen=None)  # its bundle does not exist

    def warns_on(rank):
        monkeypatch.setenv("HOROVOD_RANK", rank)
        caplog.clear()
        repair_current(config)
        return "exported again" in caplog.text

    assert warns_on("0")
    assert not warns_on("1")


def test_followers_are_told_of_an_unforeseen_error(tmp_path, monkeypatch):
    config = load_config(write_config(tmp_path, train={"device": "cpu"}))
    launcher = ExternalLauncher(Workspace(config), "ddp")
    sent = []
    monkeypatch.setattr(launcher._engine, "share", sent.append)

    with pytest.raises(ZeroDivisionError), launcher.keeping_followers_informed():
        raise ZeroDivisionError

    (instruction,) = sent
    assert "ZeroDivisionError" in instruction


def test_a_result_of_a_newer_format_is_refused_and_not_built_again(tmp_path):
    class Newer(Manifest):
        FORMAT_VERSION = Manifest.FORMAT_VERSION + 1

    stage = Stage(str(tmp_path), layout.SHARDS, "inputs")
    with stage.attempt() as folder:
        write_manifest(folder, Newer())

    with pytest.raises(InputError, match="Upgrade Fieldwise"):
        stage.reuse(lambda folder: read_manifest(folder, Manifest))
