import pytest

from fieldwise import InputError
from fieldwise.config.loading import load_config

BASE = "source: {path: data/clicks.csv}\nlabel: no\nnumeric: [x, 7]\noutput: ../out\n"


def load(tmp_path, text=BASE, *overrides):
    (tmp_path / "config.yaml").write_text(text)
    return load_config(tmp_path / "config.yaml", overrides)


def test_paths_start_at_the_config_and_names_stay_text(tmp_path):
    config = load(tmp_path)

    assert (config.source.path, config.output) == (f"{tmp_path}/data/clicks.csv", f"{tmp_path.parent}/out")
    assert (config.label, config.numeric) == ("no", ["x", "7"])
    assert (config.train.workers, config.train.engine, config.train.reader) == (1, "ddp", "arrow")


def test_a_key_left_empty_takes_its_default(tmp_path):
    config = load(tmp_path, BASE + "categorical:\ntrain:", "source.options.quote=null")

    assert (config.categorical, config.train.workers, config.source.options.quote) == ([], 1, None)


def test_overrides_reach_into_any_section(tmp_path):
    overrides = ["model.encoder.bins=32", "train.learning_rate=1e-2", "numeric=[a, b]", "spark.conf.spark.a.b=1"]
    config = load(tmp_path, BASE + "model: {encoder: deer}", *overrides)

    assert (config.model.encoder.name, config.model.encoder.options) == ("deer", {"bins": 32})
    assert (config.train.learning_rate, config.numeric, config.spark.conf) == (0.01, ["a", "b"], {"spark.a.b": "1"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "train: {epoch: 3}", "In `train`: unknown key 'epoch'. Did you mean 'epochs'"),
        (BASE + "catagorical: [c]", "Did you mean 'categorical'"),
        (BASE + "train: {workers: 0}", "In `train.workers`: found 0"),
        (BASE + "train: {engine: mpi}", "`train.engine`.*'ddp' or 'horovod'"),
        (BASE + "train: fast", "In `train`: found 'fast', but expected keys"),
        (BASE + "split: {column: s, valid: 0.2}", "use one of"),
        (BASE + "split: {time: t}", "needs both"),
        (BASE + "split: {time: t, valid_from: 2026-02-01, test_from: 2026-01-01}", "must come before"),
        (BASE + "split: {time: t, valid_from: 1/2/2026}", "no ISO date"),
        (BASE + "split: {valid: 0.5, test: 0.5}", "no rows to train on"),
        (BASE + "spark: {master: locl}", "In `spark`: `master` is 'locl'"),
        (BASE + "spark: {conf: {spark.driver.memory: 1.5 GB}}", "such as 4g"),
        (BASE + "label: again", "line 5 .*duplicate key"),
        (BASE + "categorical: [*]", "quote any value that starts with"),
        (BASE.replace("label: no\n", ""), "lacks `label`"),
        (BASE.replace("../out", "data/clicks.csv/out"), "lies within the source"),
        ("- a list", "must hold YAML keys"),
    ],
)
def test_a_bad_config_names_the_key_and_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)
