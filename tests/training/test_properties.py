"""What must hold of the transform and the bundle for any values. The examples are seeded."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldwise import InputError, Scorer, Statistics
from tests.dirty import DIRTY_STATS
from tests.training.test_export import build, by_torch, export

SEEDED = settings(max_examples=150, deadline=None, derandomize=True, database=None)
FITTED = st.none() | st.floats(-1e100, 1e100) | st.integers(-5, 5).map(float)
SERVED = st.none() | st.floats()
TOKENS = st.none() | st.sampled_from(["red", " red ", "7", "7.0", "007", "TRUE"]) | st.text(max_size=5)


@SEEDED
@given(st.lists(FITTED, min_size=1, max_size=40), st.lists(SERVED, min_size=1, max_size=20))
def test_the_transform_keeps_order_and_is_nan_only_where_a_value_is_missing(fitted, served):
    stats, values = Statistics.fit({"x": fitted}, numeric=["x"]), np.array(served, float)

    inputs = stats.transform({"x": served})[:, 0]

    present = np.isfinite(values)
    assert np.array_equal(np.isfinite(inputs), present)
    assert np.isnan(inputs[~present]).all()
    assert (np.diff(inputs[present][np.argsort(values[present])]) >= 0).all()


@SEEDED
@given(st.lists(st.tuples(FITTED, TOKENS), min_size=1, max_size=30), st.randoms())
def test_neither_row_order_nor_storage_changes_the_transform(tmp_path_factory, pairs, random):
    def fit(pairs):
        return Statistics.fit(dict(zip("xc", zip(*pairs, strict=True), strict=True)), ["x"], ["c"], min_count=1)

    rows, stats = dict(zip("xc", zip(*pairs, strict=True), strict=True)), fit(pairs)
    fit(random.sample(pairs, len(pairs))).save(folder := str(tmp_path_factory.mktemp("stats")))

    other = Statistics.load(folder)

    np.testing.assert_array_equal(other.transform(rows), stats.transform(rows))
    np.testing.assert_array_equal(other.ids(rows), stats.ids(rows))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("bundle"), build(DIRTY_STATS, {})
    return folder, model, export(folder, model, DIRTY_STATS)


ROW = st.fixed_dictionaries(dict.fromkeys(DIRTY_STATS.numeric, SERVED) | dict.fromkeys(DIRTY_STATS.categorical, TOKENS))


@SEEDED
@given(st.lists(ROW, min_size=1, max_size=4))
def test_the_bundle_agrees_with_training_on_any_row_whatever_else_is_in_the_request(exported, records):
    _, model, scorer = exported
    rows = {name: [record[name] for record in records] for name in records[0]}

    scores, inputs, ids = scorer.run(rows, ["probability", "inputs", "ids"])

    np.testing.assert_array_equal(inputs, DIRTY_STATS.transform(rows))
    np.testing.assert_array_equal(ids, DIRTY_STATS.ids(rows))
    np.testing.assert_allclose(scores, by_torch(model, DIRTY_STATS, rows), atol=1e-5)
    assert scorer.predict({name: column[:1] for name, column in rows.items()})[0] == pytest.approx(scores[0], abs=1e-6)


@SEEDED
@given(st.data())
def test_any_flipped_bit_in_a_bundle_is_refused(exported, data):
    file = data.draw(st.sampled_from(sorted(path for path in exported[0].iterdir() if path.name != "SHA256SUMS")))
    damaged = bytearray(whole := file.read_bytes())
    damaged[data.draw(st.integers(0, len(whole) - 1))] ^= 1 << data.draw(st.integers(0, 7))

    file.write_bytes(damaged)
    try:
        with pytest.raises(InputError, match=file.name):
            Scorer.load(exported[0])
    finally:
        file.write_bytes(whole)
