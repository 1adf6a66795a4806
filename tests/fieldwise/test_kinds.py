"""A new kind of field is an addition: once it is in the registry, all generic code handles it."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fieldwise import InputError, Scorer, Statistics
from fieldwise.audit.drift import drift_by_field, drift_values
from fieldwise.audit.parity import PROBES, Outputs, compare
from fieldwise.audit.probes import make_probes, typical_rows
from fieldwise.config.settings import DriftSettings, ModelSettings, StatisticsSettings
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.kinds.registry import KINDS
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.packing import Packer
from fieldwise.stats.summary import Summary
from fieldwise.stats.views import view_columns, view_fields
from tests.fieldwise.pair_kind import PAIRS, PairKind
from training.export import export_bundle
from training.export.reference import predictions
from training.model.click_model import ClickModel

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


@pytest.fixture
def register_pairs():
    kind = PairKind()
    yield lambda: KINDS.append(kind)
    KINDS.remove(kind)


@pytest.fixture
def stats(register_pairs):
    register_pairs()
    return Statistics.fit(ROWS, **USUAL_FIELDS, pairs=["home", "w*"], label="y", min_count=1)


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
    model = ClickModel(stats, ModelSettings.model_validate({"backbone": "dnn", "dim": 4})).eval()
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
    assert json.loads((tmp_path / "_manifest.json").read_text())["pairs"] == ["home", "work"]
