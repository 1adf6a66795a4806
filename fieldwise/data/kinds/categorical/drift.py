"""The drift of a categorical field. Categories come and go every day, which must not look like a field that broke."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary
from fieldwise.stats.drift_measures import FieldSample, Measure, follows_the_day, psi, share_change
from fieldwise.stats.summary import Summary

FEW_CATEGORIES = 20  # up to here, each is watched by itself
TOP_CATEGORIES = 10
RARE_COUNT = 10
PSI_FLOOR = 0.01  # a category with 4% of the rows then adds 0.06 when it ends, and one with 15% adds 0.4
DOMINANT_SHARE = 0.25
MAX_TURNOVER = 0.4  # of the rows that should have had a known category
LEAST_UNSEEN_LIMIT = 0.1

Bin = int | NDArray[Any]  # one id, or several that count together


class IdCounts(NamedTuple):
    """How many rows have each id."""

    ids: NDArray[Any]
    counts: NDArray[Any]

    @classmethod
    def of(cls, ids: NDArray[Any]) -> "IdCounts":
        return cls(*np.unique(ids, return_counts=True))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def rows_with(self, ids: Bin) -> int:
        return int(self.counts[np.isin(self.ids, ids)].sum())

    def histogram(self, bins: list[Bin]) -> NDArray[np.int64]:
        """Return the rows in each bin, and then all other rows."""
        rows = [self.rows_with(ids) for ids in bins]
        return np.array([*rows, self.rows - sum(rows)])

    def categories_with_share(self, least: float) -> NDArray[Any]:
        return self.ids[(self.ids >= FIRST_ID) & (self.counts >= least * self.rows)]


class UnseenRate(NamedTuple):
    unseen: int
    rows: int  # those that have a value, or all rows if none has

    @property
    def share(self) -> float:
        return self.unseen / self.rows


def categorical_drift(field: Vocabulary, new: Summary, sample: FieldSample | None) -> dict[str, Measure]:
    """`new` summarises the ids that `drift_vocabulary` gave to the new rows."""
    new_ids = IdCounts(new.values.astype(np.int64), new.counts)
    missing_change = share_change(field.missing, field.rows, new_ids.rows_with(MISSING_ID), new_ids.rows)
    if follows_the_day(field.counts, field.rows, sample, new):
        return {"missing_change": missing_change}
    reference = _Reference.of(field, sample)
    return {
        "psi": reference.psi(new_ids),
        "missing_change": missing_change,
        "unseen_rise": reference.unseen_rise(new_ids),
    }


def drift_vocabulary(field: Vocabulary, sample: FieldSample | None) -> Vocabulary:
    """Return the vocabulary that gives ids to new rows.

    Every bucket of a hashed field is in use, so its ids cannot show that a category is new. Such a field gets a
    vocabulary of the sampled categories instead.
    """
    if field.buckets and sample is not None:
        return _vocabulary_of(field, sample.train, sample.valid)
    return field


@dataclass(frozen=True)
class _Reference:
    """What a field's ids were like. New rows may be like the train rows, or like the validation rows after them."""

    vocabulary: Vocabulary
    train: IdCounts
    valid: IdCounts | None
    expected: UnseenRate  # among fresh rows

    @classmethod
    def of(cls, field: Vocabulary, sample: FieldSample | None) -> Self:
        if sample is None:
            return cls(field, _fitted_counts(field), None, _predicted_unseen_rate(field))

        vocabulary = drift_vocabulary(field, sample)
        valid = IdCounts.of(vocabulary.ids(sample.valid))
        if field.buckets:
            train_vocabulary = _vocabulary_of(field, sample.train)
            expected = _unseen_rate(IdCounts.of(train_vocabulary.ids(sample.valid)))
        else:
            expected = max(_predicted_unseen_rate(field), _unseen_rate(valid), key=lambda rate: rate.share)

        if field.buckets or len(field.tokens) > FEW_CATEGORIES:
            # A warm start freezes the fitted counts, and they soon hold only categories that have ended.
            train = IdCounts.of(vocabulary.ids(sample.train))
        else:
            train = _fitted_counts(field)
        return cls(vocabulary, train, valid, expected)

    @property
    def _has_few_categories(self) -> bool:
        return len(self.vocabulary.tokens) <= FEW_CATEGORIES

    def psi(self, new: IdCounts) -> Measure:
        """Compare with the train rows or with the validation rows, whichever are closer."""
        bins = self._bins(new)
        references = [self.train] if self.valid is None else [self.train, self.valid]
        return min(psi(old.histogram(bins), new.histogram(bins), PSI_FLOOR) for old in references)

    def _bins(self, new: IdCounts) -> list[Bin]:
        if self.vocabulary.buckets:
            return [MISSING_ID]
        if self._has_few_categories:
            return [MISSING_ID, *range(FIRST_ID, self.vocabulary.size)]
        # Among many categories, one gets a bin only if it dominates. The other frequent ones count in two pools, whose
        # shares survive a few of them ending, but not the ids being shuffled.
        dominant = np.union1d(
            self.train.categories_with_share(DOMINANT_SHARE), new.categories_with_share(2 * DOMINANT_SHARE)
        )
        frequent = self._frequent_categories(besides=dominant)
        return [MISSING_ID, *dominant, frequent[:TOP_CATEGORIES], frequent[TOP_CATEGORIES:]]

    def _frequent_categories(self, besides: NDArray[Any]) -> NDArray[Any]:
        """Return the ids, most frequent first, that fill up to half of the train rows that `besides` leaves."""
        train = self.train
        is_candidate = (train.ids >= FIRST_ID) & (train.counts > RARE_COUNT) & ~np.isin(train.ids, besides)
        ids = train.ids[is_candidate]
        counts = train.counts[is_candidate]
        order = np.argsort(-counts, kind="stable")
        other_rows = train.rows - train.rows_with(besides)
        return ids[order][counts[order].cumsum() <= other_rows / 2]

    def unseen_rise(self, new: IdCounts) -> Measure:
        present = new.rows - new.rows_with(MISSING_ID)
        rise = share_change(self.expected.unseen, self.expected.rows, new.rows_with(UNSEEN_ID), present, only_rise=True)
        known_share = 1 - self.expected.share
        if self._has_few_categories or not known_share:
            return rise
        # Where few rows have a known category, even a change of all ids cannot reach the usual least limit.
        least_limit = min(LEAST_UNSEEN_LIMIT, 2 * MAX_TURNOVER * known_share)
        return rise._replace(usual_limit=max(MAX_TURNOVER * known_share, least_limit))


def _vocabulary_of(hashed_field: Vocabulary, *columns: Column) -> Vocabulary:
    """Return a vocabulary of all the columns' tokens, in the order in which they appear."""
    tokens: dict[str, None] = {}
    for column in columns:
        tokens.update(dict.fromkeys(hashed_field.texts(column)))
    tokens.pop("", None)
    return replace(hashed_field, buckets=None, tokens=tuple(tokens))


def _fitted_counts(field: Vocabulary) -> IdCounts:
    unseen = field.count - sum(field.counts)
    counts = np.array([field.missing, unseen, *field.counts])
    return IdCounts(np.arange(len(counts)), counts)


def _unseen_rate(ids: IdCounts) -> UnseenRate:
    present = ids.rows - ids.rows_with(MISSING_ID)
    return UnseenRate(ids.rows_with(UNSEEN_ID), present or ids.rows)


def _predicted_unseen_rate(field: Vocabulary) -> UnseenRate:
    """Predict from the fitted counts alone how many fresh rows will have an unseen category."""
    rows = field.count or field.rows
    if field.buckets:
        return UnseenRate(0, rows)
    counts = np.trim_zeros(np.array(field.counts, np.int64), "b")  # appended categories were not counted
    unseen = field.count - int(counts.sum())
    if len(counts) and counts[-1] <= RARE_COUNT:
        # The rarest categories were kept by luck, so fresh rows will have that many more unseen ones (Good-Turing).
        unseen += int(counts[counts == counts[-1]].sum())
    return UnseenRate(unseen, rows)
