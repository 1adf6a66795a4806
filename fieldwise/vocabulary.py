"""The ids of one categorical field."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.columns import Column, is_text, to_tokens
from fieldwise.errors import InputError, listing

MISSING_ID = 0  # null, NaN and empty text
UNSEEN_ID = 1  # not in the vocabulary: new, too rare, or past the size cap
FIRST_ID = 2
HASH_SEED = 42
PADDED_NUMBER = "^0+([1-9][0-9]{0,17}|0)$"

TOKEN_COUNTS = pa.schema([("token", pa.large_string()), ("count", pa.int64())])


def count_tokens(column: Column, name: str) -> pa.Table:
    """Each token with its count. A token may occur more than once, and "" counts the missing values."""
    tokens, places = to_tokens(column, name)
    return pa.table([tokens, np.bincount(places, minlength=len(tokens))], schema=TOKEN_COUNTS)


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Vocabulary:
    """Tokens from the most frequent down, numbered from `FIRST_ID`; or, with `buckets`, a hash of the token."""

    name: str
    missing: int
    tokens: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    buckets: int | None = None
    rows: int = 0  # that it was counted on
    markers: tuple[str, ...] = ()  # tokens that mean missing

    @classmethod
    def from_counts(cls, name: str, counts: pa.Table, min_count: int, max_size: int, buckets: int | None) -> Self:
        totals = counts.group_by("token").aggregate([("count", "sum")])
        is_missing = pc.field("token") == ""
        missing = sum(totals.filter(is_missing)["count_sum"].to_pylist())
        if buckets:
            return cls(name, missing, buckets=buckets)
        frequent = totals.filter(~is_missing & (pc.field("count_sum") >= min_count))
        kept = frequent.sort_by([("count_sum", "descending"), ("token", "ascending")]).slice(0, max_size)
        return cls(name, missing, tuple(kept["token"].to_pylist()), tuple(kept["count_sum"].to_pylist()))

    @property
    def size(self) -> int:
        """The number of ids, the two reserved ones included."""
        return FIRST_ID + (self.buckets or len(self.tokens))

    def describe(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rows", "missing", "markers", "buckets", "tokens", "counts")}

    def continues(self, earlier: "Vocabulary | None") -> bool:
        """Whether the two give ids in the same way, so that what was learnt of a category still holds."""
        return earlier is not None and earlier.buckets == self.buckets

    def extended(self, tokens: Iterable[str], max_size: int) -> Self:
        """With the new ones appended, so that no id changes. The counts stay frozen, and theirs are 0."""
        known = set(self.tokens)
        wanted = tuple(token for token in tokens if token not in known)
        if len(new := wanted[: max(max_size - len(known), 0)]) < len(wanted):
            log.warning(
                "The vocabulary of %r is full, so %d new categories count as unseen. Pass --refresh-statistics once.",
                self.name,
                len(wanted) - len(new),
            )
        return replace(self, tokens=self.tokens + new, counts=self.counts + (0,) * len(new))

    def read(self, column: Column) -> tuple[Column, NDArray[np.intp]]:
        """Like `to_tokens`, but a number finds its token however training spelt it: pandas reads "007" as 7."""
        tokens, places = to_tokens(column, self.name)
        if self.markers:
            tokens = pc.if_else(pc.is_in(tokens, pa.array(self.markers, tokens.type)), "", tokens)
        if is_text(column) or not self._spellings:
            return tokens, places
        spellings = [self._spellings.get(token, [token]) for token in tokens.to_pylist()]
        if unclear := next((options for options in spellings if len(options) > 1), None):
            raise InputError(
                f"Column {self.name!r} came as numbers, but training told {listing(unclear)} apart. Pass it as text."
            )
        return pa.array([options[0] for options in spellings], pa.large_string()), places

    def texts(self, column: Column) -> NDArray[np.object_]:
        tokens, places = self.read(column)
        return tokens.to_numpy(zero_copy_only=False)[places]

    def comparable(self, column: Column) -> tuple[Column, NDArray[np.intp]]:
        """Like `read`, but outside the vocabulary, where nothing tells how a number was spelt, "007" is 7."""
        tokens, places = self.read(column)
        unpadded = pc.replace_substring_regex(tokens, PADDED_NUMBER, r"\1")
        if unpadded.equals(tokens):
            return tokens, places
        return pc.if_else(pc.is_in(tokens, self._token_array), tokens, unpadded), places

    def ids_of(self, tokens: list[str]) -> NDArray[np.int32]:
        return self.ids(pa.array(tokens, pa.large_string()))

    def ids(self, column: Column) -> NDArray[np.int32]:
        tokens, places = self.comparable(column) if self.buckets else self.read(column)
        if self.buckets:
            hashes = (mmh3.hash(token, HASH_SEED, signed=False) for token in tokens.to_pylist())
            ids = np.fromiter(hashes, np.int64, len(tokens)) % self.buckets + FIRST_ID
        else:
            ids = pc.index_in(tokens, self._token_array).fill_null(UNSEEN_ID - FIRST_ID).to_numpy() + FIRST_ID
        is_missing = pc.equal(tokens, "").to_numpy(zero_copy_only=False)
        return np.where(is_missing, MISSING_ID, ids).astype(np.int32)[places]

    @cached_property
    def _token_array(self) -> Column:
        return pa.array(self.tokens, pa.large_string())

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """For a number whose own token is not in the vocabulary, the tokens that spell it another way."""
        padded = r"^[+-]?([0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)$"
        texts = self._token_array.filter(pc.match_substring_regex(self._token_array, padded))
        tokens, places = to_tokens(texts.cast(pa.float64()), self.name)
        known = set(self.tokens)
        spellings = defaultdict(list)
        for text, token in zip(texts.to_pylist(), tokens.take(places).to_pylist(), strict=True):
            if token not in known:
                spellings[token].append(text)
        return dict(spellings)
