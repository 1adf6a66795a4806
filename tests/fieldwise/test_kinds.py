"""A new kind of field is an addition: once it is in the registry, all generic code handles it."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.local_shards import write_local_shards
from fieldwise import InputError, Scorer, Statistics
from fieldwise.audit.causes import CAUSES, find_cause
from fieldwise.audit.causes.cause import LOST
from fieldwise.audit.drift import drift_by_field, drift_values
from fieldwise.audit.findings import Check
from fieldwise.audit.log_columns import LogColumns
from fieldwise.audit.parity import PROBES, Outputs, compare
from fieldwise.audit.probes import make_probes, typical_rows
from fieldwise.audit.raw_rows import compare_rows, digest_rows, pack_rows
from fieldwise.audit.serving_log import check_block
from fieldwise.audit.tally import Tally
from fieldwise.config.settings import AuditSettings, DriftSettings, ModelSettings, StatisticsSettings, TrainSettings
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.kinds.registry import KINDS
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.packing import Packer
from fieldwise.stats.summary import Summary
from fieldwise.stats.views import view_columns, view_fields
from jobs.commands.stats import StatsResult
from jobs.report.run import describe_fields
from tests.dirty import shaken
from tests.fieldwise.pair_kind import PAIRS, PairEmbedder, PairKind
from training.engines import start_engine
from training.evaluation.insight import Insight
from training.export import export_bundle
from training.export.reference import predictions
from training.loop.learner import Learner
from training.model.backbones import BACKBONES
from training.model.capacity import check_capacity
from training.model.click_model import ClickModel
from training.model.embedders import EMBEDDERS
from training.model.warm_start import WarmStart

ROWS = pa.table(
    {
        "price": [1.0, 2.0, 6.0],
        "shop": ["a", "a", "b"],
        "home": [[1.0, 10.0], [3.0, 30.0], None],
        "work": [[0.0, 0.0], [0.0, 3.0], [3.0, 6.0]],
        "y": [0, 1, 0],
    }
)
PAIR_INPUTS = [[-1, -10, -1, -3], [1, 10, -1, 0], [np.nan, np.nan, 2, 3]]
USUAL_FIELDS = {"numeric": ["price"], "categorical": ["shop"]}
KEYS = pa.array(["first", "second", "third"])
SMALL_MODEL = ModelSettings.model_validate({"backbone": {"name": "dnn", "hidden": [16]}, "dim": 4})


@pytest.fixture
def register_pairs(monkeypatch):
    kind = PairKind()
    monkeypatch.setitem(EMBEDDERS, kind.name, PairEmbedder)
    torch.manual_seed(0)
    yield lambda: KINDS.append(kind)
    KINDS.remove(kind)


@pytest.fixture
def stats(register_pairs):
    register_pairs()
    return Statistics.fit(ROWS, **USUAL_FIELDS, pairs=["home", "w*"], label="y", min_count=1)


def with_column(rows, name, values):
    return rows.set_column(rows.column_names.index(name), name, pa.array(values))


def test_every_kind_has_its_part_of_the_model():
    assert {kind.name for kind in KINDS} == {"numeric", "categorical", *EMBEDDERS}


def test_a_new_kind_changes_no_id_or_key_of_those_who_do_not_use_it(register_pairs, tmp_path):
    def id_and_key():
        plan = FieldPlan.of(ROWS.column_names, USUAL_FIELDS, StatisticsSettings(), barred={})
        return Statistics.fit(ROWS, **USUAL_FIELDS).id, plan.tally_key()

    before = id_and_key()
    Statistics.fit(ROWS, **USUAL_FIELDS).save(tmp_path)

    register_pairs()

    assert id_and_key() == before
    assert Statistics.load(tmp_path).id == before[0]


def test_it_is_fitted_stored_and_transformed_into_its_block(stats, tmp_path):
    stats.save(tmp_path)

    loaded = Statistics.load(tmp_path)

    assert (loaded.id, loaded.fields) == (stats.id, ["price", "shop", "home", "work"])
    assert loaded.overview()["pairs"]["home"].means == [2, 20]
    assert list(loaded.blocks(ROWS)) == ["inputs", "ids", "pair_inputs"]
    np.testing.assert_array_equal(loaded.blocks(ROWS)["pair_inputs"], PAIR_INPUTS)


def test_the_most_specific_entry_decides_a_columns_kind(register_pairs):
    register_pairs()
    rows = ROWS.select(["price", "home"])

    stats = Statistics.fit(rows, numeric=["*"], pairs=["home"])

    assert [stats.kind_of(name).name for name in stats.fields] == ["numeric", "pairs"]
    with pytest.raises(InputError, match="'home' is both `numeric` and `pairs`"):
        Statistics.fit(rows, numeric=["home"], pairs=["home"])


def test_a_warm_start_freezes_it(stats):
    earlier = Statistics.fit(ROWS.slice(0, 1), **USUAL_FIELDS, pairs=["home"])

    frozen = stats.frozen_to(earlier, max_size=10)

    assert frozen.fitted["home"].means == [1, 10]
    assert frozen.new_fields(earlier) == ["work"]


def test_it_is_packed_into_shard_rows(stats):
    packer = Packer(stats.rules, BinaryTask("y"))

    packed = packer.pack({name: ROWS[name] for name in packer.columns})

    np.testing.assert_array_equal(packer.layout.blocks_of(packed)["pair_inputs"], PAIR_INPUTS)


def test_it_has_views_and_typical_rows(stats):
    names = [field.name for field in view_fields(stats, ["id", "pair"]).values()]
    columns = view_columns(stats, {name: ROWS[name] for name in stats.fields}, ["id", "pair"])

    assert names == ["shop__id", "home__pair", "work__pair"]
    assert columns[1].to_pylist()[:2] == [[-1, -10], [1, 10]]
    assert typical_rows(stats, 2)["home"].to_pylist() == [[2, 20]] * 2


def test_its_drift_is_measured(register_pairs):
    register_pairs()
    stats = Statistics.fit(pa.concat_tables([ROWS] * 200), pairs=["home", "work"])
    new = {"home": pa.nulls(600, PAIRS), "work": pa.concat_arrays(ROWS["work"].chunks * 200)}
    summaries = {name: Summary.of(drift_values(stats, name, column)) for name, column in new.items()}

    home, work = drift_by_field(stats, summaries, DriftSettings())

    assert (home.field, home.missing_change) == ("home", pytest.approx(2 / 3))
    assert home.effect > 1 > work.effect


def test_it_is_exported_served_logged_and_audited(stats, tmp_path):
    model = ClickModel(stats, SMALL_MODEL).eval()
    export_bundle(model, stats, str(tmp_path))
    scorer = Scorer.load(tmp_path)
    probes = make_probes(stats)
    trained = Outputs(stats.blocks(probes), predictions(model, stats.blocks(probes)))

    scores, *blocks = scorer.run(probes, ["probability", *trained.blocks])
    served = Outputs(dict(zip(trained.blocks, blocks, strict=True)), scores)
    last_column_off = replace(served, blocks={**served.blocks, "pair_inputs": blocks[-1] + np.float32([0, 0, 0, 1])})

    def fields_at_fault(outputs):
        records = compare(stats, PROBES, trained, outputs, np.full(len(probes), 1e-4))
        return [record.field for record in records if record.missing_mismatches or record.value_mismatches]

    assert fields_at_fault(served) == []
    assert fields_at_fault(last_column_off) == ["work"]
    assert scorer.log_rows(ROWS)["home__pair"].to_pylist() == [[-1, -10], [1, 10], [None, None]]
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    assert manifest["pairs"] == ["home", "work"]
    assert manifest["embeddings"] == ["price", "shop", "home", "work"]
    np.testing.assert_allclose(scores, trained.predictions, atol=1e-5)
    (vectors,) = scorer.run(ROWS, ["embeddings"])
    pair_vectors = model.embedders["pair_inputs"](torch.tensor(PAIR_INPUTS)).detach()
    np.testing.assert_allclose(vectors[:, 2:], pair_vectors, atol=1e-5)

    log = scorer.log_rows(ROWS)
    assert wrong_rows(audited(stats, log, scorer)) == {}
    assert wrong_rows(audited(stats, with_column(log, "work", [[0.0, 0], [0, 3], [-3, 0]]), scorer)) == {
        Check("work", "pair"): ["third"]
    }
    without_views = with_column(log, "work", [[0.0, 0], [0, 3], [-3, 0]]).drop_columns("work__pair")
    assert wrong_rows(audited(stats, without_views, scorer)) == {Check("score", "score"): ["third"]}


def test_a_kind_without_an_embedder_is_refused(stats, monkeypatch):
    monkeypatch.delitem(EMBEDDERS, "pairs")

    with pytest.raises(NotImplementedError, match=r"'home'.*'work'.*`pairs` has no embedder"):
        ClickModel(stats, SMALL_MODEL)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_moves_the_scores_of_every_backbone(stats, backbone):
    model = shaken(ClickModel(stats, ModelSettings.model_validate({"backbone": backbone, "dim": 4}))).eval()
    changed = with_column(ROWS, "work", [[0.0, 0], [0, 3], [-3, 0]])

    is_moved = predictions(model, stats.blocks(changed)) != predictions(model, stats.blocks(ROWS))

    assert (model.shape.numeric, model.shape.categorical, model.shape.fields, model.shape.flat) == (1, 1, 4, 16)
    assert is_moved.tolist() == [False, False, True]


@pytest.mark.parametrize("usual_fields", [USUAL_FIELDS, {}], ids=["with other kinds", "alone"])
def test_a_model_learns_from_it(register_pairs, usual_fields):
    register_pairs()
    homes = np.random.default_rng(0).normal(size=(128, 2))
    labels = homes[:, 0] > homes[:, 1]
    rows = pa.table({"price": [1.0] * 128, "shop": ["a"] * 128, "home": homes.tolist(), "y": labels})
    stats = Statistics.fit(rows, **usual_fields, pairs=["home"], label="y")
    packer = Packer(stats.rules, BinaryTask("y"))
    model = ClickModel(stats, SMALL_MODEL)
    initial_weight = model.embedders["pair_inputs"].weight.detach().clone()
    settings = TrainSettings(device="cpu", learning_rate=0.03)
    learner = Learner(model, settings, start_engine(settings), packer.layout, rank_rows=160)

    for _ in range(30):
        learner.step(torch.from_numpy(packer.pack(rows)), total_weight=128)

    assert np.mean((predictions(model.eval(), stats.blocks(rows)) > 0.5) == labels) > 0.9
    assert not torch.equal(model.embedders["pair_inputs"].weight, initial_weight)


@pytest.mark.parametrize("pairs", [["home", "work"], ["work", "home"]])
def test_a_warm_start_keeps_its_scores(stats, pairs):
    old = shaken(ClickModel(stats, SMALL_MODEL)).eval()
    new_stats = Statistics.fit(ROWS, **USUAL_FIELDS, pairs=pairs, label="y", min_count=1)
    new = ClickModel(new_stats, SMALL_MODEL).eval()

    WarmStart(old, stats, new_stats, refreshed=False).apply(new)

    assert list(new_stats.further) == pairs
    np.testing.assert_allclose(
        predictions(new, new_stats.blocks(ROWS)), predictions(old, stats.blocks(ROWS)), atol=1e-6
    )


def test_a_warm_start_adds_and_retires_its_fields(stats):
    def warm_model(old, old_stats, pairs):
        new_stats = Statistics.fit(ROWS, **USUAL_FIELDS, pairs=pairs, label="y", min_count=1)
        new = ClickModel(new_stats, SMALL_MODEL)
        WarmStart(old, old_stats, new_stats, refreshed=False).apply(new)
        return new, new_stats

    both = ClickModel(stats, SMALL_MODEL)
    only_work, work_stats = warm_model(both, stats, ["work"])
    both_again, _ = warm_model(only_work, work_stats, ["home", "work"])
    neither, usual_stats = warm_model(both, stats, [])
    from_neither, _ = warm_model(neither, usual_stats, ["home"])

    is_kept = both_again.embedders["pair_inputs"].weight == both.embedders["pair_inputs"].weight
    assert is_kept.flatten(1).all(dim=1).tolist() == [False, True]
    assert torch.equal(from_neither.embeddings, both.embeddings)


def test_its_weights_count_towards_the_capacity(stats, monkeypatch):
    class HugeEmbedder(PairEmbedder):
        def __init__(self, fields, dim):
            super().__init__(fields, dim)
            self.table = torch.nn.Parameter(torch.empty(1 << 30))

    check_capacity(stats, SMALL_MODEL, 64, torch.device("cpu"), 1)
    monkeypatch.setitem(EMBEDDERS, "pairs", HugeEmbedder)

    with pytest.raises(InputError, match=r"over 4 fields has 4\.0 GiB of weights"):
        check_capacity(stats, SMALL_MODEL, 64, torch.device("cpu"), 1)


def test_the_stats_command_and_the_report_show_it(stats, tmp_path):
    splits = {"train": ROWS, "valid": ROWS}
    shards = write_local_shards(str(tmp_path), splits, "y", **USUAL_FIELDS, pairs=["home", "work"], min_count=1)
    result = StatsResult(stats_id=stats.id, table="", folder="", rows=3, origin=stats.origin, fields=stats.overview())

    rows = describe_fields(Insight(ClickModel(stats, SMALL_MODEL).eval(), shards), failed=["work"])

    assert result.to_document()["pairs"]["home"] == {"count": 2, "means": [2, 20]}
    assert [row.name for row in rows[::3]] == ["work", "home"]
    assert rows[-1].kind == "pairs; the report does not examine this kind"


def audited(stats, log, scorer=None):
    tally = Tally(stats)
    columns = LogColumns.find(stats, [], AuditSettings(), log.column_names)
    check_block(tally, scorer, columns, log.select(list(set(columns.all_columns(stats)))), KEYS, 1e-4)
    return tally.findings


def wrong_rows(findings):
    return {check: finding.evidence.keys for check, finding in findings.items() if finding.evidence}


def test_a_wrong_raw_value_of_it_is_found(stats):
    logged = with_column(ROWS, "home", [[10.0, 1], None, None])
    logged = with_column(logged, "work", [[-0.0, 0], [0, 3], [3, 6]])
    tally = Tally(stats)

    compare_rows(tally, KEYS, pack_rows(stats, logged), pack_rows(stats, ROWS))

    finding = tally.findings[Check("home", "raw")]
    assert (digest_rows(stats, logged, 3) != digest_rows(stats, ROWS, 3)).tolist() == [True, True, False]
    assert wrong_rows(tally.findings) == {Check("home", "raw"): ["first", "second"]}
    assert (finding.value_mismatches, finding.missing_mismatches) == (1, 1)
    assert (finding.evidence.logged, finding.evidence.expected) == (["[10.0, 1.0]", ""], ["[1.0, 10.0]", "[3.0, 30.0]"])


def test_a_wrong_view_of_it_is_found_and_explained(stats, monkeypatch):
    log = ROWS.append_column("home__pair", pa.array([[-1, -10], None, [np.nan, np.nan]]))
    check = Check("home", "pair")

    evidence = audited(stats, log)[check].evidence

    assert (evidence.raw, evidence.logged, evidence.expected) == (["[3.0, 30.0]"], [""], ["[1.0, 10.0]"])
    assert find_cause(stats, check, evidence, list).text == "the audit knows no causes for `pairs` fields"
    monkeypatch.setitem(CAUSES, "pairs", lambda *_: LOST)
    assert find_cause(stats, check, evidence, list) == LOST


def test_a_logged_view_of_another_type_is_refused(stats):
    with pytest.raises(InputError, match="Column 'home__pair' holds string, which cannot be read as list"):
        audited(stats, ROWS.append_column("home__pair", KEYS))


def test_the_score_is_not_checked_without_its_raw_value(stats):
    settings = AuditSettings(rename={"home": None})

    columns = LogColumns.find(stats, [], settings, ["price", "shop", "work", "home__pair", "score"])

    assert (columns.score, columns.stand_ins) == (None, {})
