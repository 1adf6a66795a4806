"""The ids of one categorical field."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.columns import Column, Tokens, to_tokens, tokens_by_type, value_type
from fieldwise.data.python_values import is_mixed
from fieldwise.serving.spellings import HashedSpellings, VocabularySpellings, form_of

MISSING_ID = 0  # null, NaN and empty text
UNSEEN_ID = 1  # not in the vocabulary: new, too rare, or past the size cap
FIRST_ID = 2
HASH_SEED = 42
PADDED_NUMBER = "^0+([1-9][0-9]{0,17}|0)$"
FORM_SAMPLE = 256  # the distinct tokens of a block that show how a hashed field is spelt

TOKEN_COUNTS = pa.schema([("token", pa.large_string()), ("count", pa.int64())])


def count_tokens(column: Column, name: str, hashed: bool = False) -> pa.Table:
    """Each token with its count. A token may occur more than once, and "" counts the missing values.

    A hashed field keeps no tokens, so the forms of some are counted in their place.
    """
    tokens, places = to_tokens(column, name)
    counts = pa.table([tokens, np.bincount(places, minlength=len(tokens))], schema=TOKEN_COUNTS)
    if not hashed:
        return counts
    forms = Counter[str]()
    for counted in counts.slice(0, FORM_SAMPLE).to_pylist():
        if form := form_of(counted["token"]):
            forms[form] += counted["count"]
    missing = counts.filter(pc.field("token") == "")
    return pa.concat_tables([missing, pa.table([list(forms), list(forms.values())], schema=TOKEN_COUNTS)])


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
    forms: tuple[str, ...] = field(default=(), compare=False)  # how a hashed field's train tokens were spelt

    @classmethod
    def from_counts(cls, name: str, counts: pa.Table, min_count: int, max_size: int, buckets: int | None) -> Self:
        totals = counts.group_by("token").aggregate([("count", "sum")])
        is_missing = pc.field("token") == ""
        missing = sum(totals.filter(is_missing)["count_sum"].to_pylist())
        frequent = totals.filter(~is_missing & (pc.field("count_sum") >= min_count))
        if buckets:
            return cls(name, missing, buckets=buckets, forms=tuple(sorted(frequent["token"].to_pylist())))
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

    def read(self, column: Column) -> Tokens:
        """Like `to_tokens`, but a value finds its token however training spelt it: pandas reads "007" as 7."""
        if is_mixed(column):
            return tokens_by_type(column, self.read)
        tokens, places = to_tokens(column, self.name)
        tokens = self.spellings.respell(tokens, value_type(column))
        if self.markers:
            tokens = pc.if_else(pc.is_in(tokens, pa.array(self.markers, tokens.type)), "", tokens)
        return tokens, places

    def texts(self, column: Column) -> NDArray[np.object_]:
        tokens, places = self.read(column)
        return tokens.to_numpy(zero_copy_only=False)[places]

    def comparable(self, column: Column) -> Tokens:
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
    def spellings(self) -> VocabularySpellings | HashedSpellings:
        if self.buckets:
            return HashedSpellings(self.name, self.forms)
        return VocabularySpellings(self.name, self.tokens, self.markers)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which would multiply what Spark sends to its tasks."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
