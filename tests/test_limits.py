"""Each limit that docs/config.md states is refused before any data is read."""

import pytest

from fieldwise import InputError, Statistics
from fieldwise.config.loading import load_config
from jobs.commands import init
from tests.helpers import run_job, write_config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.encoder.bins=1025", "bins.*1024"),
        ("model.dim=1025", "dim.*1024"),
        ("statistics.max_size=10000001", "max_size.*10000000"),
        ("statistics.hash.c=10000001", "hash.*10000000"),
        ("window={time: ts, days: 401}", "days.*400"),
    ],
)
def test_a_setting_past_its_limit_is_refused_although_the_source_is_absent(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        run_job("run", write_config(tmp_path), override)


def test_too_many_fields_are_refused(tmp_path):
    names = [f"n{index}" for index in range(10_001)]
    (tmp_path / "a.csv").write_text("\n".join([",".join([*names, "y"]), *("1," * len(names) + y for y in "0101")]))

    with pytest.raises(InputError, match="1 to 10,000"):
        Statistics.fit({name: [1] for name in names}, numeric=["*"])
    with pytest.raises(InputError, match="limit of 10,000"):
        init.run(str(tmp_path / "a.csv"), "y", str(tmp_path / "config.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (4 << 20) + "\n", "over 4 MiB"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "over 1,000,000"),
        ("a: " + "[" * 5000, "not valid YAML"),
    ],
    ids=["bytes", "aliases", "depth"],
)
def test_an_outsize_config_is_refused(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)

    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "config.yaml")
