"""Where `output` may lie, and what may be published there."""

import shutil

import pytest

from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.data.target import check_same_target
from fieldwise.data.tasks import BinaryTask, Target
from fieldwise.store.releases import Release, change_releases, read_releases, with_current
from tests.helpers import ROOT, write_config


@pytest.mark.parametrize(
    ("path", "output"),
    [
        ("data/*", "data/out"),
        ("d*", "data/runs/out"),
        ("data/**/*.parquet", "data/out"),
        ("data/*/*/*.parquet", "data/out"),
        ("data/*", "link/out"),
        ("s3://ads/logs/*", "s3://ads/logs/out"),
    ],
)
def test_a_pattern_that_would_read_the_output_is_refused(tmp_path, path, output):
    (tmp_path / "link").symlink_to(tmp_path / "data")

    with pytest.raises(InputError, match="lies within the source"):
        load_config(write_config(tmp_path, source=path, output=output))


@pytest.mark.parametrize("path", ["data/*.parquet", "data/day=*", "data/*/*.csv", "data/**/*.csv", "other/*"])
def test_a_pattern_that_matches_no_result_may_lie_beside_the_output(tmp_path, path):
    assert load_config(write_config(tmp_path, source=path, output="data/out")).output == f"{tmp_path}/data/out"


def test_a_limit_under_window_holds_unless_gates_has_it_too(tmp_path):
    config = write_config(tmp_path, split={}, window={"time": "ts", "days": 3, "max_auc_drop": 0})

    assert load_config(config).gate_limits.max_auc_drop == 0
    with pytest.raises(InputError, match="under both `gates` and `window`"):
        load_config(config, ["gates.max_auc_drop=0.01"])


def test_the_same_label_may_be_spelt_in_other_ways():
    assert BinaryTask("y", ("TRUE",), ("0",)).target == BinaryTask("y").target
    assert BinaryTask("y", ("b", "A"), ("c",)).target == BinaryTask("y", ("a", "b"), ("d",)).target


def test_a_table_of_format_1_tells_its_label_and_takes_a_new_release(tmp_path):
    output = str(shutil.copytree(ROOT / "tests/formats/1/output", tmp_path / "out"))
    (old,) = read_releases(output)

    check_same_target(output, old, Target("y"))
    with pytest.raises(InputError, match="predict 'y', but this model would predict 'bought'"):
        check_same_target(output, old, Target("bought"))

    shutil.rmtree(f"{output}/models")
    with pytest.raises(InputError, match="predict 'y'"):
        check_same_target(output, old, Target("bought"))

    new = Release("bundle", "id", "model", "report", 0.7, label="y", forced=True, overruled=["skill"])
    written = change_releases(output, lambda releases: with_current(releases, new))
    assert read_releases(output) == written
    assert (written[0].days, written[1].overruled) == (old.days, ["skill"])
