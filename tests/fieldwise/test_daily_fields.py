"""The drift of a field with one value a day, when a model was validated on several days."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fieldwise.audit.drift import drift_by_field, drift_values
from fieldwise.config.settings import DriftSettings
from fieldwise.data.split_description import WindowSplit
from fieldwise.shards.samples import Sample, Samples
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary

THREE_VALID_DAYS = WindowSplit(
    time="ts", zone="UTC", train="2026-03-02 to 2026-03-08", valid="2026-03-09 to 2026-03-11"
)


def effect_of(kind, train_values, valid_values, new_value):
    def table(values):
        column = pa.array(np.repeat(values, 500))
        return pa.table({"field": column.cast(pa.string()).dictionary_encode() if kind == "categorical" else column})

    train = table(train_values)
    stats = replace(Statistics.fit(train, **{kind: ["field"]}), origin=Origin(split=THREE_VALID_DAYS))
    summaries = {"field": Summary.of(drift_values(stats, "field", table([new_value])["field"]))}
    samples = Samples(None, Sample(train, None, None), Sample(table(valid_values), None, None))
    return drift_by_field(stats, summaries, DriftSettings(), samples)[0].effect


@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_the_weekday_may_change_but_a_flag_may_not_get_stuck(kind):
    assert effect_of(kind, range(7), [0, 1, 2], new_value=3) < 1
    assert effect_of(kind, [0, 1], [0, 1], new_value=1) > 1
    assert effect_of(kind, range(7), [0, 1, 2, 3], new_value=3) > 1
