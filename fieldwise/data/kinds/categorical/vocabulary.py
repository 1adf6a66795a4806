"""The ids of one categorical field. `graph.py` has the only other form of this mapping."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.categories import Tokens, to_tokens, tokens_by_type
from fieldwise.data.columns import Column, value_type
from fieldwise.data.kinds.base import FittedField
from fieldwise.data.python_values import is_mixed
from fieldwise.serving.spellings import HashedSpellings, VocabularySpellings
from fieldwise.store.records import Record

MISSING_ID = 0  # null, NaN and empty text
UNSEEN_ID = 1  # not in the vocabulary: new, too rare, or past the size cap
FIRST_ID = 2
HASH_SEED = 42
PADDED_NUMBER = "^0+([1-9][0-9]{0,17}|0)$"

log = logging.getLogger(__name__)


class CategoricalDescription(Record):
    """A `Vocabulary` as it is stored."""

    rows: int
    missing: int
    markers: tuple[str, ...]
    buckets: int | None
    tokens: tuple[str, ...]
    counts: tuple[int, ...]
    forms: tuple[str, ...] = ()  # format 1 has none


class CategoricalOverview(Record):
    missing: int
    ids: int


@dataclass(frozen=True)
class Vocabulary(FittedField):
    """Numbers the tokens from `FIRST_ID`, the most frequent first. With `buckets`, it hashes them instead."""

    name: str
    missing: int  # the number of train rows without a value
    tokens: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()  # the number of train rows with each token
    buckets: int | None = None
    rows: int = 0  # the number of all train rows
    markers: tuple[str, ...] = ()  # tokens that mean missing
    forms: tuple[str, ...] = field(default=(), compare=False)  # how a hashed field's train tokens were spelt

    @classmethod
    def from_counts(cls, name: str, counts: pa.Table, min_count: int, max_size: int, buckets: int | None) -> Self:
        """Keep the `max_size` most frequent tokens that occur `min_count` times. `counts` is from `count_tokens`."""
        totals = counts.group_by("token").aggregate([("count", "sum")])
        is_missing = pc.field("token") == ""
        missing = sum(totals.filter(is_missing)["count_sum"].to_pylist())
        frequent = totals.filter(~is_missing & (pc.field("count_sum") >= min_count))
        if buckets:
            return cls(name, missing, buckets=buckets, forms=tuple(sorted(frequent["token"].to_pylist())))
        kept = frequent.sort_by([("count_sum", "descending"), ("token", "ascending")]).slice(0, max_size)
        return cls(name, missing, tuple(kept["token"].to_pylist()), tuple(kept["count_sum"].to_pylist()))

    @property
    def count(self) -> int:
        return self.rows - self.missing

    @property
    def size(self) -> int:
        """The number of ids, the two reserved ones included."""
        return FIRST_ID + (self.buckets or len(self.tokens))

    def description(self) -> CategoricalDescription:
        return CategoricalDescription(
            rows=self.rows,
            missing=self.missing,
            markers=self.markers,
            buckets=self.buckets,
            tokens=self.tokens,
            counts=self.counts,
            forms=self.forms,
        )

    def overview(self) -> CategoricalOverview:
        return CategoricalOverview(missing=self.missing, ids=self.size)

    # Warm starts

    def continues(self, earlier: FittedField | None) -> bool:
        """Ids can be matched between two vocabularies, and between two hashes with the same number of buckets."""
        return isinstance(earlier, Vocabulary) and earlier.buckets == self.buckets

    def frozen_to(self, earlier: FittedField | None, max_size: int) -> Self:
        if isinstance(earlier, type(self)) and self.continues(earlier):
            return earlier.extended(self.tokens, max_size)
        return self

    def extended(self, tokens: Iterable[str], max_size: int) -> Self:
        """Append those of `tokens` that are new, so that no id changes. They get the count 0."""
        known = set(self.tokens)
        new = tuple(token for token in tokens if token not in known)
        room = max(max_size - len(known), 0)
        if len(new) > room:
            log.warning(
                "The vocabulary of %r is full, so %d new categories count as unseen. Pass --refresh-statistics once.",
                self.name,
                len(new) - room,
            )
        added = new[:room]
        return replace(self, tokens=self.tokens + added, counts=self.counts + (0,) * len(added))

    # From raw values to tokens and ids

    def to_rule(self) -> Self:
        """All of a vocabulary is needed to give ids, so it is its own `FieldRule`."""
        return self

    @property
    def width(self) -> int:
        return 1

    def transform(self, column: Column) -> NDArray[np.int32]:
        return self.ids(column)

    def read(self, column: Column) -> Tokens:
        """Like `to_tokens`, but each value gets the token that training gave it: pandas may have read "007" as 7."""
        if is_mixed(column):
            return tokens_by_type(column, self.read)
        tokens, indices = to_tokens(column, self.name)
        tokens = self.spellings.respell(tokens, value_type(column))
        if self.markers:
            is_marker = pc.is_in(tokens, pa.array(self.markers, tokens.type))
            tokens = pc.if_else(is_marker, "", tokens)
        return tokens, indices

    def comparable(self, column: Column) -> Tokens:
        """Like `read`, but a number that is not a token loses its leading zeros, since its spelling is unknown."""
        tokens, indices = self.read(column)
        unpadded = pc.replace_substring_regex(tokens, PADDED_NUMBER, r"\1")
        if unpadded.equals(tokens):
            return tokens, indices
        return pc.if_else(pc.is_in(tokens, self._token_array), tokens, unpadded), indices

    def texts(self, column: Column) -> NDArray[np.object_]:
        """Return each row's token."""
        tokens, indices = self.read(column)
        return tokens.to_numpy(zero_copy_only=False)[indices]

    def ids(self, column: Column) -> NDArray[np.int32]:
        """Return each row's id."""
        if self.buckets:
            tokens, indices = self.comparable(column)
            hashes = (mmh3.hash(token, HASH_SEED, signed=False) for token in tokens.to_pylist())
            ids = np.fromiter(hashes, np.int64, len(tokens)) % self.buckets + FIRST_ID
        else:
            tokens, indices = self.read(column)
            positions = pc.index_in(tokens, self._token_array)
            ids = positions.fill_null(UNSEEN_ID - FIRST_ID).to_numpy() + FIRST_ID
        is_missing = pc.equal(tokens, "").to_numpy(zero_copy_only=False)
        return np.where(is_missing, MISSING_ID, ids).astype(np.int32)[indices]

    def ids_of(self, tokens: list[str]) -> NDArray[np.int32]:
        return self.ids(pa.array(tokens, pa.large_string()))

    @cached_property
    def spellings(self) -> VocabularySpellings | HashedSpellings:
        if self.buckets:
            return HashedSpellings(self.name, self.forms)
        return VocabularySpellings(self.name, self.tokens, self.markers)

    @cached_property
    def _token_array(self) -> Column:
        return pa.array(self.tokens, pa.large_string())

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, which would multiply what Spark sends to its tasks."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
