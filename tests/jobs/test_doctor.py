import json
import os
from importlib.metadata import version

import pytest

from jobs.commands import doctor
from tests.helpers import command, write_config


def checks_of(result):
    return {check["name"]: check for check in result["checks"]}


def test_a_whole_install_is_ready_and_its_versions_are_given():
    result = doctor.run().to_document()

    checks = checks_of(result)
    assert result["ready"]
    assert (checks["Spark"]["found"], checks["Delta"]["found"]) == (version("pyspark"), version("delta-spark"))
    assert "Gloo" in checks["Horovod"]["found"]


@pytest.mark.slow
def test_all_that_a_config_lacks_is_named_with_its_remedy_and_nothing_is_fetched(tmp_path):
    broken = {"JAVA_HOME": str(tmp_path), "FIELDWISE_JARS": str(tmp_path / "jars"), "CUDA_VISIBLE_DEVICES": ""}

    done = command("doctor", write_config(tmp_path, train={"device": "cuda"}), "--json", env=os.environ | broken)

    remedies = {name: own["remedy"] for name, own in checks_of(json.loads(done.stdout)).items() if not own["ok"]}
    assert (done.returncode, list(remedies)) == (2, ["Java", "Jars", "GPU"])
    assert "JAVA_HOME" in remedies["Java"]
    assert "FIELDWISE_JARS" in remedies["Jars"]
    assert not (tmp_path / "jars").exists()
