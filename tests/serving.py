"""A synthetic model of 300 fields, a right log of it, and ways to spoil that log."""

import numpy as np
import pyarrow as pa

from benchmarks.synthetic import click_log

ODD_NAME = "<i>a.b `c` $d {{7*7}}</i>"
ROLES = {"label": "clicked", "key": ["request_id"], "numeric": ["n*", "time", ODD_NAME], "categorical": ["c?"]}


def requests(rows, seed=0):
    """In turn normal (n0), heavy-tailed (n1), counts (n2), mostly zero (n3) and often missing (n4)."""
    table = click_log(rows, numeric=295, categorical=4, seed=seed).rename_columns({"n294": ODD_NAME})
    return table.append_column("time", [1.7e9 + np.random.default_rng(seed).integers(0, 86_400, rows)])


def numbers(rows, name):
    return rows[name].to_numpy().astype(np.float64)


def replaced(rows, **columns):
    kept = rows.drop_columns([name for name in columns if name in rows.column_names])
    return pa.table(dict(zip(kept.column_names, kept.columns, strict=True)) | {
        name: pa.array(values, from_pandas=True) for name, values in columns.items()
    })  # fmt: skip


def service_log(scorer, rows, kind=np.float64):
    """With z-scores and buckets that the service works out for itself, from the readable statistics, in `kind`."""
    views = {}
    for name, field in scorer.statistics.numeric.items():
        listed = field.description()
        raw = numbers(rows, name)
        exact = np.float64 if name == "time" else kind
        views[f"{name}__z"] = ((raw.astype(exact) - exact(listed.mean)) / exact(listed.std)).astype(kind)
        buckets = (raw[:, None] > listed.edges[1:-1]).sum(axis=1)
        views[f"{name}__bucket"] = pa.array(buckets, mask=np.isnan(raw))
    return replaced(scorer.log_rows(rows, ["request_id"]), **views)


def z(field, raw):
    return (raw - field.mean) / field.std


def one_changed(values, row=17):
    return np.where(np.arange(len(values)) == row, values + 1, values)


def transform_fault(name, view, compute):
    def plant(scorer, rows, old):
        field, log = scorer.statistics[name], service_log(scorer, rows)
        return replaced(log, **{f"{name}__{view}": compute(field, numbers(rows, name), old[name])})

    return plant


def raw_fault(name, compute):
    """The service got a wrong value, and did all the rest right."""
    return lambda scorer, rows, old: service_log(scorer, replaced(rows, **{name: compute(numbers(rows, name))}))


def log_fault(compute):
    def plant(scorer, rows, old):
        return replaced(log := service_log(scorer, rows), **compute(log, old))

    return plant


RAW, TRANSFORM = "the raw value differs from the offline table's", "a right raw value is transformed wrongly"
# Each fault: how to plant it, the fields to be named, and what their causes must say.
FAULTS = {
    "not standardised": (
        transform_fault("n9", "z", lambda f, x, _: x),
        ["n9"],
        f"{TRANSFORM}.*not standardised at all",
    ),
    "another mean and deviation": (
        transform_fault("n104", "z", lambda f, x, _: (x - 90) / 20),
        ["n104"],
        r"another mean or deviation: the log implies (90|89\.9999\d*|90\.0000\d*) and (20|19\.9999\d*|20\.0000\d*),",
    ),
    "stale z-scores": (
        transform_fault("n200", "z", lambda f, x, old: z(old, x)),
        ["n200"],
        "stale statistics.*implied mean .* match the stored statistics {old}",
    ),
    "missing filled with 0": (
        transform_fault(ODD_NAME, "input", lambda f, x, _: np.nan_to_num(x) - f.center),
        [ODD_NAME],
        f"{TRANSFORM}.*missing filled with 0$",
    ),
    "narrowed early": (
        transform_fault("time", "input", lambda f, x, _: x.astype("f4") - np.float32(f.center)),
        ["time"],
        "narrowed to float32 too early",
    ),
    "inputs swapped": (
        log_fault(lambda log, _: {"n10__input": log["n11__input"], "n11__input": log["n10__input"]}),
        ["n10", "n11"],
        f"{TRANSFORM}.*swapped with 'n1[01]'",
    ),
    "unit changed in the transform": (
        transform_fault("n24", "z", lambda f, x, _: z(f, 100 * x)),
        ["n24"],
        f"{TRANSFORM}.*a unit change: the value is multiplied by 100$",
    ),
    "unit changed upstream": (raw_fault("n151", lambda x: x / 1000), ["n151"], f"{RAW}.*unit change.* by 0.001$"),
    "one raw value": (raw_fault("n292", one_changed), ["n292"], rf"^{RAW} \(1 of 1,000 rows\)$"),
    "buckets counted from 1": (
        log_fault(lambda log, _: {"n77__bucket": numbers(log, "n77__bucket") + 1}),
        ["n77"],
        r"`bucket`.*the ids are off by \+1",
    ),
    "stale vocabulary": (
        log_fault(lambda log, old: {"c2__id": old.categorical["c2"].ids(log["c2"])}),
        ["c2"],
        "stale statistics.*the ids match the stored statistics {old}",
    ),
    "stale id": (
        log_fault(lambda log, old: {"stats_id": [old.id] * len(log)}),
        ["stats_id"],
        "stale statistics.*{old}",
    ),
    "score corrected twice": (
        log_fault(lambda log, _: {"score": 1 / (1 + 10 * (1 / numbers(log, "score") - 1))}),
        ["score"],
        "a wrong score from right inputs.*0.1 times",
    ),
}
