"""The drift of a categorical field. Categories come and go every day, which must not look like a field that broke."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.audit.drift_measures import Measure, psi, share_change
from fieldwise.data.columns import Column
from fieldwise.shards.samples import Samples
from fieldwise.stats.summary import Summary
from fieldwise.stats.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary

FEW_CATEGORIES = 20  # up to here, each is watched by itself
TOP_CATEGORIES = 10
RARE_COUNT = 10
PSI_FLOOR = 0.01  # a category with 4% of the rows then adds 0.06 when it ends, and one with 15% adds 0.4
DOMINANT_SHARE = 0.25
MAX_TURNOVER = 0.4  # of the rows that should have had a known category
LEAST_UNSEEN_LIMIT = 0.1


class IdCounts(NamedTuple):
    ids: NDArray[Any]
    counts: NDArray[Any]

    @classmethod
    def of(cls, ids: NDArray[Any]) -> "IdCounts":
        return cls(*np.unique(ids, return_counts=True))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def rows_with(self, ids: Any) -> int:
        return int(self.counts[np.isin(self.ids, ids)].sum())

    def binned(self, bins: list[Any]) -> NDArray[np.int64]:
        """The rows of each bin's ids, and then all other rows."""
        rows = [self.rows_with(ids) for ids in bins]
        return np.array([*rows, self.rows - sum(rows)])

    def with_share(self, least: float) -> NDArray[Any]:
        return self.ids[(self.ids >= FIRST_ID) & (self.counts >= least * self.rows)]


class Unseen(NamedTuple):
    rows: int
    of: int  # the rows that are not missing


@dataclass(frozen=True)
class CategoryReference:
    """What a field's ids were like. New rows may be like the train rows, or like the validation rows after them."""

    field: Vocabulary
    known: Vocabulary  # gives the ids. For a hashed field it lists the sampled categories, if there are samples
    train: IdCounts
    valid: IdCounts | None
    unseen: Unseen  # what to expect of fresh rows

    @classmethod
    def of(cls, field: Vocabulary, samples: Samples | None) -> Self:
        if samples is None:
            return cls(field, field, _fitted_counts(field), None, _expected_unseen(field))
        train, valid = samples.train.rows[field.name], samples.valid.rows[field.name]
        if field.buckets:
            # Every bucket is in use, so only the categories themselves can show that they are new.
            learnt = replace(field, buckets=None, tokens=_tokens(field, train))
            known = replace(learnt, tokens=tuple(dict.fromkeys(learnt.tokens + _tokens(field, valid))))
            unseen = _unseen(IdCounts.of(learnt.ids(valid)))
        else:
            known = field
            options = (_expected_unseen(field), _unseen(IdCounts.of(field.ids(valid))))
            unseen = max(options, key=lambda option: option.rows / option.of)
        # A warm start freezes the fitted counts, and they soon hold only categories that have ended.
        is_recent = field.buckets or len(field.tokens) > FEW_CATEGORIES
        counts = IdCounts.of(known.ids(train)) if is_recent else _fitted_counts(field)
        return cls(field, known, counts, IdCounts.of(known.ids(valid)), unseen)

    def measure(self, summary: Summary) -> dict[str, Measure]:
        """`summary` is of the new rows' ids."""
        new = IdCounts(summary.values.astype(np.int64), summary.counts)
        missing = new.rows_with(MISSING_ID)
        bins = self._bins(new)
        references = [self.train, self.valid] if self.valid else [self.train]
        return {
            "psi": min(psi(old.binned(bins), new.binned(bins), PSI_FLOOR) for old in references),
            "missing_change": share_change(self.field.missing, self.field.rows, missing, new.rows),
            "unseen_rise": self._unseen_rise(new.rows_with(UNSEEN_ID), new.rows - missing),
        }

    def _bins(self, new: IdCounts) -> list[Any]:
        if self.known.buckets:
            return [MISSING_ID]
        if len(self.known.tokens) <= FEW_CATEGORIES:
            return [MISSING_ID, *range(FIRST_ID, self.known.size)]
        # Among many, one category counts only if it dominates. The frequent others count in two pools, whose
        # shares survive a few of them ending, but not the ids being dealt anew.
        dominant = np.union1d(self.train.with_share(DOMINANT_SHARE), new.with_share(2 * DOMINANT_SHARE))
        ids, counts = self.train
        others = (ids >= FIRST_ID) & (counts > RARE_COUNT) & ~np.isin(ids, dominant)
        order = np.argsort(-counts[others], kind="stable")
        is_frequent = counts[others][order].cumsum() <= (self.train.rows - self.train.rows_with(dominant)) / 2
        frequent = ids[others][order][is_frequent]
        return [MISSING_ID, *dominant, frequent[:TOP_CATEGORIES], frequent[TOP_CATEGORIES:]]

    def _unseen_rise(self, unseen: int, rows: int) -> Measure:
        rise = share_change(*self.unseen, unseen, rows, only_rise=True)
        known_share = 1 - self.unseen.rows / self.unseen.of
        if len(self.known.tokens) <= FEW_CATEGORIES or not known_share:
            return rise
        # Where few rows have a known category, even a change of all ids cannot make the usual rise.
        least = min(LEAST_UNSEEN_LIMIT, 2 * MAX_TURNOVER * known_share)
        return rise._replace(usual_limit=max(MAX_TURNOVER * known_share, least))


def _tokens(field: Vocabulary, column: Column) -> tuple[str, ...]:
    return tuple(token for token in dict.fromkeys(field.texts(column)) if token)


def _unseen(ids: IdCounts) -> Unseen:
    return Unseen(ids.rows_with(UNSEEN_ID), ids.rows - ids.rows_with(MISSING_ID) or ids.rows)


def _fitted_counts(field: Vocabulary) -> IdCounts:
    counts = np.array([field.missing, field.rows - field.missing - sum(field.counts), *field.counts])
    return IdCounts(np.arange(len(counts)), counts)


def _expected_unseen(field: Vocabulary) -> Unseen:
    present = field.rows - field.missing
    counts = np.trim_zeros(np.array(field.counts, np.int64), "b")  # appended categories were not counted
    # Rare categories were kept by luck, so fresh rows hold more unseen ones than the train rows did (Good-Turing).
    lucky = counts[counts == counts[-1]].sum() if len(counts) and counts[-1] <= RARE_COUNT else 0
    return Unseen(0 if field.buckets else present - int(counts.sum() - lucky), present or field.rows)
