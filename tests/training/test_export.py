import json
import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch

from encoders import ENCODERS
from fieldwise import InputError, Scorer, Statistics
from fieldwise.audit.probes import make_probes
from fieldwise.config.settings import ModelSettings
from fieldwise.data.columns import take_columns
from fieldwise.data.kinds.categorical.probes import AWKWARD_TOKENS
from tests.dirty import DIRTY_STATS, dirty_rows, hostile_rows, shaken
from tests.helpers import cases
from training.export import export_bundle
from training.export.graph import build_graph
from training.export.reference import predictions, score_tolerance, served_logits
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel
from training.model.heads import BinaryHead
from training.model.parts import resolve_model
from training.model.tensors import load_tensors, save_tensors

SMALL = {"backbone": {"name": "dnn", "hidden": [8]}, "dim": 4}


def build(stats, settings, heads=()):
    torch.manual_seed(0)
    return shaken(ClickModel(stats, ModelSettings.model_validate(SMALL | settings), heads))


def export(folder, model, stats):
    export_bundle(model.eval(), stats, str(folder))
    return Scorer.load(folder)


def tensor_blocks(stats, rows):
    return {name: torch.from_numpy(block) for name, block in stats.blocks(rows).items()}


def by_torch(model, stats, rows):
    return predictions(model.eval(), stats.blocks(rows))


# Every encoder and every backbone at least once.
BACKBONE_NAMES = [*BACKBONES, {"name": "dcnv2", "rank": 2}, {"name": "masknet", "parallel": 2}]
PAIRS = [
    {"encoder": encoder, "backbone": BACKBONE_NAMES[index % len(BACKBONE_NAMES)]}
    for index, encoder in enumerate(ENCODERS)
]
MIXED = {
    "dim": 5,
    "encoder": "quantile",
    "field_encoders": {"g*": "deer", "time": {"name": "plr", "scaling": "minmax"}},
    "scaling": {"gaps": "rank", "outlier": "log1p", "normal": "log1p", "flag": "robust"},
}
MODELS = {settings["encoder"]: settings for settings in PAIRS} | {"mixed": MIXED}


@pytest.mark.parametrize("settings", cases(MODELS, quick=["knots", "autodis", "mixed"]))
def test_a_checkpoint_and_a_bundle_give_the_models_own_scores(tmp_path, settings):
    model, rows = build(DIRTY_STATS, settings), dirty_rows(1000)
    model(tensor_blocks(DIRTY_STATS, rows))  # moves any running state
    expected = by_torch(model, DIRTY_STATS, rows)

    save_tensors(str(tmp_path / "weights.safetensors"), model.state_dict())
    stored = json.loads(json.dumps(resolve_model(ModelSettings.model_validate(SMALL | settings)).to_document()))
    restored = ClickModel(DIRTY_STATS, ModelSettings.model_validate(stored))
    restored.load_state_dict(load_tensors(str(tmp_path / "weights.safetensors")))
    scorer = export(tmp_path / "bundle", restored, DIRTY_STATS)

    assert expected.std() > 1e-3
    np.testing.assert_array_equal(by_torch(restored, DIRTY_STATS, rows), expected)
    np.testing.assert_allclose(scorer.predict(rows), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(scorer.predict(pa.table(rows).slice(0, 1)), expected[:1], atol=1e-5, rtol=0)
    assert np.isfinite(scorer.predict(hostile_rows())).all()


@pytest.mark.parametrize(
    "roles",
    [
        {"numeric": ["gaps", "flag"], "sentinels": {"gaps": [0.1, 3]}, "fill_missing": 0},
        {"categorical": ["colour", "user"], "hash": {"user": 1000}},
    ],
    ids=["numeric only", "categorical only"],
)
def test_the_graph_preprocesses_exactly_as_python_does(tmp_path, roles):
    stats = Statistics.fit(dirty_rows(500), **roles)
    probes, model = make_probes(stats), build(stats, {})
    name, expected = ("inputs", stats.transform(probes)) if stats.width else ("ids", stats.ids(probes))

    found, scores = export(tmp_path, model, stats).run(probes, [name, "probability"])

    np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(scores, by_torch(model, stats, probes), atol=1e-5)


def test_an_edge_and_its_neighbours_fall_in_the_same_bin_in_training_and_in_the_bundle(tmp_path):
    stats = Statistics.fit({"x": np.linspace(0, 1.1, 100)}, numeric=["x"])
    model = build(stats, {"encoder": {"name": "quantile", "edges": {"x": [0.7]}}})
    narrow = np.float32(0.7)
    near = [0.7, narrow, *(np.nextafter(value, side) for value in (np.float64(0.7), narrow) for side in (0, 1))]
    rows = {"x": np.array([*near, 0.6, 0.8], np.float64)}

    served, trained = export(tmp_path, model, stats).predict(rows), by_torch(model, stats, rows)

    assert abs(trained[-1] - trained[-2]) > 1e-3
    assert trained[0] == pytest.approx(trained[-2], abs=1e-7)
    np.testing.assert_allclose(served, trained, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": "quantile", "scaling": {"normal": "rank", "gaps": "robust", "mostly_zero": "log1p"}},
        {"encoder": "narydis_lite", "scaling": "raw"},
        {"encoder": "ple_b", "backbone": {"name": "dcnv2", "layers": 10}},
    ],
    ids=["curved bucket edges", "digits of large values", "a deep cross network"],
)
def test_jumps_and_wild_values_raise_no_false_alarm(tmp_path, settings):
    model, probes = build(DIRTY_STATS, settings), make_probes(DIRTY_STATS)

    served, trained = export(tmp_path, model, DIRTY_STATS).predict(probes), by_torch(model, DIRTY_STATS, probes)

    blocks = DIRTY_STATS.blocks(probes)
    tolerance = score_tolerance(model, blocks, served_logits(model, blocks), served)
    assert (np.abs(served - trained) <= tolerance).all()
    assert np.median(tolerance) < 1e-4


def test_sampling_of_negatives_is_corrected_once(tmp_path):
    model = build(DIRTY_STATS, {}, [BinaryHead(keep_negatives=0.1)])
    torch.nn.init.zeros_(model.backbone.mlp.layers[-1].weight)
    torch.nn.init.zeros_(model.backbone.mlp.layers[-1].bias)
    rows = dirty_rows(3)

    assert model(tensor_blocks(DIRTY_STATS, rows)).logits[0].sigmoid().unique() == 0.5
    np.testing.assert_allclose(export(tmp_path, model, DIRTY_STATS).predict(rows), 1 / 11, rtol=1e-6)


def test_the_exporters_loggers_keep_their_levels(caplog):
    caplog.set_level(logging.WARNING, "onnxscript")

    build_graph(build(DIRTY_STATS, {"encoder": "linear"}), DIRTY_STATS)

    assert logging.getLogger("onnxscript").level == logging.WARNING


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    export(folder, build(DIRTY_STATS, {}), DIRTY_STATS)
    return folder


def test_a_moved_bundle_scores_its_test_vectors_with_only_the_base_libraries(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "moved")
    script = """
import json, sys
class BaseInstall:
    def find_spec(name, *_):
        if name in ("torch", "pyspark", "onnx", "pandas", "numba"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, BaseInstall)
from fieldwise import Scorer
print(Scorer.load("moved").predict(json.load(open("moved/test_vectors.json"))["rows"]).tolist())
"""

    scores = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))

    np.testing.assert_allclose(scores, json.loads((bundle / "test_vectors.json").read_text())["probability"], atol=1e-6)


def test_the_graph_is_valid_onnx_and_holds_no_path_of_this_machine(bundle):
    onnx.checker.check_model(bundle / "model.onnx")

    assert b".py" not in (bundle / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1],
        lambda b: b[: len(b) // 2],
        lambda b: b + b"\n",
        lambda b: b[:9] + bytes([b[9] ^ 1]) + b[10:],
        lambda b: b"".join(b.splitlines(True)[:-1]),
        None,
    ],
    ids=["last byte", "half", "appended", "flipped", "last line", "deleted"],
)
def test_a_bundle_with_any_file_changed_or_cut_short_is_refused(bundle, tmp_path, damage):
    names = [file.name for file in bundle.iterdir()]
    assert len(names) == 6
    for name in names:
        file = shutil.copytree(bundle, tmp_path / f"copy of {name}") / name
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        with pytest.raises(InputError, match=r"damaged|not a bundle"):
            Scorer.load(file.parent)


def test_columns_are_found_by_name_in_any_kind_of_table(bundle):
    scorer, rows = Scorer.load(bundle), dirty_rows(50)
    expected = scorer.predict(rows)
    frame = pd.DataFrame(rows, index=range(50, 0, -1)).iloc[:, ::-1].assign(extra="x")

    for table in (frame, frame.convert_dtypes(), pa.table(rows), pa.record_batch(rows), frame.to_dict("list")):
        np.testing.assert_array_equal(scorer.predict(table), expected)
    assert scorer.predict(frame[:0]).shape == (0,)
    with pytest.raises(InputError, match="no column 'gaps'"):
        scorer.predict(frame.drop(columns="gaps"))
    with pytest.raises(InputError, match="'gaps' has 1 values"):
        scorer.predict(rows | {"gaps": [1]})


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.5],
        [None, float("inf")],
        [True, 2],
        ["1.5", "NA"],
        [2**53 + 1, -(2**70)],
        [Decimal("1.5"), np.float32(0.1)],
        np.array([1, 2], np.uint8),
        np.array(["1", "2"]),
        np.ma.array([1.0, 2.0], mask=[False, True]),
    ],
    ids=repr,
)
def test_columns_converted_together_give_what_each_gives_alone(bundle, values):
    scorer, rows = Scorer.load(bundle), pa.table(dirty_rows(2)).to_pydict() | {"colour": [" red ", None]}
    numbers = {name: rows[name] for name in DIRTY_STATS.numeric}
    if isinstance(values, np.ndarray):
        numbers = {name: np.array(column, float) for name, column in numbers.items()}
    rows |= numbers | {"gaps": values, "user": ["7.0", "TRUE"]}

    for request in (rows, pd.DataFrame(rows), pa.table(take_columns(rows, list(rows)))):
        inputs, ids = scorer.run(request, ["inputs", "ids"])
        np.testing.assert_array_equal(inputs, DIRTY_STATS.transform(request))
        np.testing.assert_array_equal(ids, DIRTY_STATS.ids(request))


@pytest.mark.parametrize("values", [["1", "x"], [date(2026, 1, 1)] * 2, [[1], [2]], [b"1", b"2"]], ids=repr)
def test_what_is_no_number_is_refused_in_any_kind_of_table(bundle, values):
    rows = pa.table(dirty_rows(2)).to_pydict() | {"gaps": values}

    for request in (rows, pd.DataFrame(rows), pa.table(rows)):
        with pytest.raises(InputError, match="'gaps'"):
            Scorer.load(bundle).predict(request)


def test_the_graph_reads_odd_text_as_python_does(bundle):
    session = onnxruntime.InferenceSession(bundle / "model.onnx")

    for token in [*(token or "" for token in AWKWARD_TOKENS), "red", "red ", " red", "red\n "]:
        feed = {"numeric": np.zeros((1, DIRTY_STATS.width)), "categorical": np.array([[token] * 2], object)}
        expected = DIRTY_STATS.ids({name: [token] for name in DIRTY_STATS.categorical})
        assert session.run(["ids"], feed)[0].tolist() == expected.tolist(), token


def test_a_value_in_a_field_that_was_empty_or_constant_in_training_changes_no_score(bundle):
    scorer, rows = Scorer.load(bundle), dirty_rows(2)

    np.testing.assert_array_equal(
        scorer.predict(rows | {"empty": [5.0, 1e9], "constant": [8, 8]}), scorer.predict(rows)
    )


def test_threads_can_share_a_scorer(bundle):
    scorer, requests = Scorer.load(bundle), [dirty_rows(20, seed) for seed in range(40)]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(scorer.predict, requests)), [scorer.predict(r) for r in requests])
