"""Train-only statistics: fitted once, stored, and shared by training and serving."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fieldwise.config.settings import StatisticsSettings, validated
from fieldwise.data.columns import Rows, column_names, take_columns
from fieldwise.data.field_plan import FieldPlan, plan_fields
from fieldwise.data.label import Label
from fieldwise.errors import InputError, listing
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.summary import Summary
from fieldwise.stats.transform import MissingRule, NumericRule, Transform
from fieldwise.stats.vocabulary import Vocabulary, count_tokens
from fieldwise.store import storage

FORMAT_VERSION = 2
DOCUMENT = "statistics.json"
SUMMARIES = "summaries.parquet"
CONVENTIONS = {
    "variance": "population",
    "bins": "closed on the right; the first bin is closed on both sides",
    "input": "float32(clip(float64(x) - center, -1e37, 1e37)); NaN where missing",
    "missing": "null, NaN, the infinities, the sentinels and their roundings; replaced by `fill` where that is set",
    "ids": "0 missing or empty, 1 unseen, then the tokens in order, or 2 + murmur3_32(utf8, seed 42) % buckets",
}
READ_AS_MISSING = {"NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "<NA>"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Statistics:
    rows: int
    positives: int | None  # None if the fit saw no label
    numeric: Mapping[str, NumericField]
    categorical: Mapping[str, Vocabulary]
    origin: Mapping[str, Any]  # the source, its version and the split; no part of the id

    @classmethod
    def fit(
        cls,
        rows: Rows,
        numeric: Sequence[str] = (),
        categorical: Sequence[str] = (),
        label: str | None = None,
        **settings: Any,
    ) -> Self:
        """Fit in memory on all of `rows`. `settings` are the keys of a config's `statistics` section."""
        options = validated(StatisticsSettings, settings)
        label = None if label is None else str(label)
        plan = plan_fields(column_names(rows), _as_names(numeric), _as_names(categorical), options, {"label": label})
        columns = take_columns(rows, [*plan.names, *([label] if label else [])])
        positive = np.flatnonzero(Label(label).read(columns)) if label else None
        return cls.assemble(
            plan,
            rows=len(columns[plan.names[0]]),
            positives=None if positive is None else len(positive),
            summaries={
                name: Summary.of(rule.read(columns[name], name), positive) for name, rule in plan.numeric.items()
            },
            token_counts={
                name: count_tokens(columns[name], name, hashed=bool(buckets))
                for name, buckets in plan.categorical.items()
            },
            rounded={name: rule.lookalikes_in(columns[name]) for name, rule in plan.numeric.items()},
            origin={},
        )

    @classmethod
    def assemble(
        cls,
        plan: FieldPlan,
        rows: int,
        positives: int | None,
        summaries: Mapping[str, Summary],
        token_counts: Mapping[str, pa.Table],
        rounded: Mapping[str, Sequence[float]],
        origin: Mapping[str, Any],
    ) -> Self:
        """Finish a fit, whether Spark or `fit` did the counting. `rounded` is `MissingRule.rounded`, by field."""
        if not rows:
            raise InputError("There are no train rows to fit statistics on. Check `split` and `source.where`.")
        numeric = {
            name: NumericField.fit(name, summaries[name], rule.with_rounded(rounded.get(name, ())))
            for name, rule in plan.numeric.items()
        }
        categorical = {
            name: replace(
                Vocabulary.from_counts(name, token_counts[name], plan.min_count, plan.max_size, buckets),
                rows=rows,
                markers=plan.markers,
            )
            for name, buckets in plan.categorical.items()
        }
        by_oddity = defaultdict(list)
        for name, field in numeric.items():
            by_oddity[field.oddity].append(name)
        for oddity in filter(None, by_oddity):
            log.warning("In the train rows, %s: %s.", oddity, listing(by_oddity[oddity]))
        if marked := [name for name, field in categorical.items() if not READ_AS_MISSING.isdisjoint(field.tokens)]:
            log.warning(
                "%s: text such as 'NA' or 'None' is a category here, but pandas reads it as missing. "
                "If it means missing, list it under `source.options.missing`.",
                listing(marked),
            )
        return cls(rows, positives, numeric, categorical, origin)

    @property
    def fields(self) -> list[str]:
        return [*self.numeric, *self.categorical]

    def frozen_to(self, earlier: Self, max_size: int) -> Self:
        """These fields, with the statistics that `earlier` has of them, and any new categories appended."""
        numeric = dict(self.numeric)
        for name, current in self.numeric.items():
            old = earlier.numeric.get(name)
            if old and old.rule.missing.with_rounded(()) == current.rule.missing.with_rounded(()):
                numeric[name] = old
        categorical = dict(self.categorical)
        for name, field in self.categorical.items():
            if field.continues(earlier.categorical.get(name)):
                categorical[name] = earlier.categorical[name].extended(field.tokens, max_size)
        origin = {**self.origin, "frozen_since": earlier.origin.get("frozen_since") or earlier.origin.get("split")}
        return replace(earlier, numeric=numeric, categorical=categorical, origin=origin)

    def new_fields(self, earlier: Self) -> list[str]:
        """Those that `earlier` lacks, or prepares in another way."""
        numeric = [name for name, field in self.numeric.items() if not field.is_same(earlier.numeric.get(name))]
        categorical = self.categorical.items()
        return numeric + [name for name, field in categorical if not field.continues(earlier.categorical.get(name))]

    @cached_property
    def id(self) -> str:
        """A hash of the content: equal statistics have equal ids, wherever they came from."""
        return storage.digest(
            [self.rows, self.positives],
            [_rule_for_id(field.rule) for field in self.numeric.values()],
            *(field.summary.to_bytes() for field in self.numeric.values()),
            *(vocabulary.describe() | {"name": name} for name, vocabulary in self.categorical.items()),
        )

    @property
    def width(self) -> int:
        """The number of numeric fields."""
        return len(self.numeric)

    def __getitem__(self, name: str) -> NumericField:
        return self.numeric[name]

    def select(self, numeric: Sequence[str]) -> Self:
        """The same statistics with only these numeric fields."""
        return replace(self, numeric={name: self.numeric[name] for name in numeric})

    @cached_property
    def rules(self) -> Transform:
        return Transform([field.rule for field in self.numeric.values()], list(self.categorical.values()))

    def transform(self, rows: Rows) -> NDArray[np.float32]:
        """Model inputs, (rows, numeric fields): each value minus its field's centre, NaN where missing."""
        return np.ascontiguousarray(self.rules.inputs(*self._take(rows, list(self.numeric))))

    def ids(self, rows: Rows) -> NDArray[np.int32]:
        """Category ids, (rows, categorical fields)."""
        return np.ascontiguousarray(self.rules.ids(*self._take(rows, list(self.categorical))))

    def standardize(self, rows: Rows) -> NDArray[np.float32]:
        """Z-scores, (rows, numeric fields), NaN where missing."""
        inputs = self.rules.inputs(*self._take(rows, list(self.numeric)))
        for column, field in zip(inputs.T, self.numeric.values(), strict=True):
            column[:] = field.standardize(column)
        return np.ascontiguousarray(inputs)

    def _take(self, rows: Rows, names: list[str]) -> tuple[dict[str, Any], int]:
        # With no field of the kind asked for, any other one tells the number of rows.
        columns = take_columns(rows, names or self.fields[:1])
        return columns, len(next(iter(columns.values())))

    def to_files(self) -> dict[str, bytes]:
        document = {
            "format_version": FORMAT_VERSION,
            "stats_id": self.id,
            "origin": self.origin,
            "conventions": CONVENTIONS,
            "rows": self.rows,
            "positives": self.positives,
            "numeric": {name: field.describe() for name, field in self.numeric.items()},
            "categorical": {
                name: field.describe() | {"forms": field.forms} for name, field in self.categorical.items()
            },
        }
        summaries = pa.array([field.summary.to_bytes() for field in self.numeric.values()], pa.large_binary())
        sink = pa.BufferOutputStream()
        table = pa.table({"field": pa.array(list(self.numeric), pa.string()), "summary": summaries})
        pq.write_table(table, sink, compression="zstd", use_dictionary=False, write_statistics=False)
        return {DOCUMENT: storage.to_json(document), SUMMARIES: sink.getvalue().to_pybytes()}

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], folder: str) -> Self:
        document = storage.from_json(read(DOCUMENT), f"{folder}/{DOCUMENT}", FORMAT_VERSION)
        content = read(SUMMARIES)
        damaged = InputError(f"The statistics in {folder} do not match their id. Restore or rebuild them.")
        try:
            summaries = pq.ParquetFile(pa.BufferReader(content)).read()["summary"]
            numeric = {
                name: NumericField(
                    NumericRule(name, field["center"], _stored_rule(field)),
                    Summary.from_bytes(summary.as_py()),
                )
                for (name, field), summary in zip(document["numeric"].items(), summaries, strict=True)
            }
            categorical = {
                name: Vocabulary(
                    name,
                    f["missing"],
                    tuple(f["tokens"]),
                    tuple(f["counts"]),
                    f["buckets"],
                    f["rows"],
                    tuple(f["markers"]),
                    tuple(f.get("forms", ())),
                )
                for name, f in document["categorical"].items()
            }
            statistics = cls(document["rows"], document["positives"], numeric, categorical, document["origin"])
        except (KeyError, ValueError, OSError):
            raise damaged from None
        if statistics.id != document.get("stats_id"):
            raise damaged
        return statistics

    def save(self, folder: str | os.PathLike[str]) -> None:
        for name, content in self.to_files().items():
            storage.write_bytes(f"{storage.absolute(folder)}/{name}", content)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read what `save` or the `stats` job wrote, or the statistics of a bundle."""
        location = storage.absolute(folder)
        return cls.from_files(lambda name: storage.read_bytes(f"{location}/{name}"), location)


def _as_names(entries: Sequence[Any]) -> Sequence[str]:
    """A bare name is left for `plan_fields` to refuse."""
    return entries if isinstance(entries, str) else [str(entry) for entry in entries]


def _stored_rule(field: Mapping[str, Any]) -> MissingRule:
    rule = MissingRule(tuple(field["sentinels"]), field["fill"])
    return rule.with_rounded(field.get("rounded_sentinels", _rounded_in_format_1(rule)))


def _rounded_in_format_1(rule: MissingRule) -> tuple[float, ...]:
    """That format took every column for float32."""
    return tuple(rule.with_rounded(()).lookalikes(pa.float32()))


def _rule_for_id(rule: NumericRule) -> dict[str, Any]:
    """A rule that format 1 could hold keeps the id that it had there."""
    described = asdict(rule)
    if rule.missing.rounded == _rounded_in_format_1(rule.missing):
        del described["missing"]["rounded"]
    return described
