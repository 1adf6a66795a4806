"""The parts that the main line is built from, without running a stage."""

import pytest

from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.errors import FieldwiseError
from fieldwise.gates.names import Gate
from fieldwise.store.manifests import DAMAGE_MARK
from jobs.cli.app import app
from jobs.cli.exit_codes import exit_code_of
from jobs.command_names import Command
from jobs.gates.verdicts import GateResult, refusal, summarise_gates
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
