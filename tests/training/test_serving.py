"""What a bundle offers besides a score in Python: embeddings, log rows, tables in place of encoders, and Java."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.synthetic import click_log
from encoders import build_encoder
from encoders.tabulated import Tabulated
from fieldwise import InputError, Scorer, Statistics
from fieldwise.serving.bundle import Bundle
from pipelines.spark.jars import Jar, find_java
from tests.dirty import DIRTY_STATS, dirty_rows, hostile_rows, shaken
from tests.helpers import QUICK, ROOT, run_job, write_config
from tests.manual import documented
from tests.training.test_export import build, export, tensor_blocks


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rows = dirty_rows(2000) | {"colour": np.resize(["red", "gr\u00fcn", "\U0001f600", "\u4e16"], 2000)}
    stats = Statistics.fit(rows, ["*"], ["colour", "user"], "y", hash={"user": 50})
    folder, model = tmp_path_factory.mktemp("mixed"), build(stats, {"field_encoders": {"gaps": "plr", "t*": "plr"}})
    return folder, model, export(folder, model, stats)


def test_embeddings_are_the_models_field_vectors_under_their_names(mixed):
    folder, model, scorer = mixed
    rows, names = dirty_rows(20), Bundle.read(folder).manifest.embeddings

    (found,) = scorer.run(rows, ["embeddings"])

    np.testing.assert_allclose(found, model(tensor_blocks(scorer.statistics, rows)).vectors.detach(), atol=1e-5)
    assert sorted(names) == sorted(scorer.fields)
    for name in ("normal", "time", "flag", "user"):
        changed = scorer.run(rows | {name: rows[name] + 1}, ["embeddings"])[0] != found
        assert [names[index] for index in np.flatnonzero(changed.any(axis=(0, 2)))] == [name]


def test_log_rows_hold_the_raw_values_and_what_became_of_them_on_any_thread(mixed):
    scorer, requests = mixed[2], [pd.DataFrame(dirty_rows(20, seed)).assign(id=seed) for seed in range(24)]

    with ThreadPoolExecutor(8) as pool:
        logs = list(pool.map(lambda rows: scorer.log_rows(rows, ["id"]).to_pandas(), requests))

    for rows, log in zip(requests, logs, strict=True):
        pd.testing.assert_frame_equal(log[["id", *scorer.fields]], rows[["id", *scorer.fields]])
        np.testing.assert_array_equal(log.filter(like="__input"), scorer.statistics.transform(rows))
        np.testing.assert_array_equal(log.filter(like="__id"), scorer.statistics.ids(rows))
        np.testing.assert_array_equal(log["score"], scorer.predict(rows))
    assert set(logs[0]["stats_id"]) == {scorer.statistics.id}


def test_java_scores_the_test_vectors_as_python_does(mixed):
    folder, _, scorer = mixed
    jars = [
        Jar("com.microsoft.onnxruntime", "onnxruntime", "1.26.0").fetched(),
        Jar("com.google.code.gson", "gson", "2.13.2").fetched(),
    ]
    vectors = json.loads((folder / "test_vectors.json").read_text())
    assert {"gr\u00fcn", "\U0001f600", None} <= set(vectors["rows"]["colour"])
    names = {"java": find_java(), "onnxruntime.jar:gson.jar": ":".join(jars), "BUNDLE": folder}

    subprocess.run(*documented("sha256sum"), cwd=folder, check=True)
    printed = subprocess.check_output([names.get(word, word) for word in documented("java")[0]], cwd=ROOT)

    np.testing.assert_allclose(np.array(printed.split(), float), scorer.predict(vectors["rows"]), atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["autodis", "autodis_mlp", "periodic", "plr", "pbld", "dae", "bspline"])
def test_a_table_follows_a_smooth_encoder_on_fresh_rows(name):
    torch.manual_seed(0)
    smooth = shaken(build_encoder(name, DIRTY_STATS, 4)).eval()
    x, wild = (torch.from_numpy(DIRTY_STATS.transform(rows)) for rows in (dirty_rows(1000), hostile_rows()))

    coarse, fine = (Tabulated(smooth, DIRTY_STATS, points).eval() for points in (32, 1024))

    errors = [(table(x) - smooth(x)).abs().max() for table in (coarse, fine)]
    assert errors[1] < min(errors[0] / 5, 2e-3 * smooth(x).abs().max())
    assert fine(wild).isfinite().all()


@pytest.mark.slow
def test_a_tabulated_bundle_states_its_error_passes_the_audit_and_is_refused_above_the_tolerance(spark, tmp_path):
    model = QUICK["model"] | {"encoder": "autodis", "field_encoders": {"n0": "knots", "n1": "plr"}}
    rows = click_log(3000, numeric=6)
    config = write_config(tmp_path, source=rows, label="clicked", numeric=["n*"], **QUICK | {"model": model})
    valid = rows.to_pandas().query("split == 'valid'")

    exact, result = run_job("export", config), run_job("run", config, "export.tabulate=true")

    scores = [Scorer.load(job["bundle"]).predict(valid) for job in (exact, result)]
    moved = np.abs(np.subtract(*(np.log(p / (1 - p)) for p in scores)))
    stated = Bundle.read(result["bundle"]).manifest.tabulation
    assert (result["passed"], exact["tabulation"], stated.rows) == (True, None, len(valid))
    assert 0 < stated.max_error == pytest.approx(moved.max(), abs=2e-6)
    assert b"Softmax" not in Bundle.read(result["bundle"]).files["model.onnx"]
    with pytest.raises(InputError, match="moves a logit by up to"):
        run_job("export", config, "export.tabulate={points: 32, tolerance: 1.0e-6}")
    with pytest.raises(InputError, match="has none of them"):
        run_job("export", config, "export.tabulate=true", "model={}")
