"""Synthetic values of a categorical field."""

import pyarrow as pa

from fieldwise.data.kinds.base import Distribution, Probes
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary

AWKWARD_TOKENS = (
    None,
    "",
    " ",
    "None",
    "nan",
    "7",
    "7.0",
    "-7.00",
    "7.5",
    "007",
    " 7.0 ",
    " two  words ",
    "\ttab\n",
    "00",
    "True",
    "FALSE",
    "never seen \u00e9\u4e16",
)
TOKENS_FROM_EACH_END = 100
RESPELT_TOKENS = 10


def categorical_probes(field: Vocabulary) -> Probes:
    """Return awkward text, the most and the least frequent tokens, and a few tokens in other spellings."""
    known = [*field.markers, *field.tokens[:TOKENS_FROM_EACH_END], *field.tokens[-TOKENS_FROM_EACH_END:]]
    padded = [f" {token} " for token in known[:RESPELT_TOKENS]]
    as_floats = [f"{token}.0" for token in known[:RESPELT_TOKENS]]
    return Probes(pa.array([*AWKWARD_TOKENS, *known, *padded, *as_floats], pa.string()))


def categorical_distribution(field: Vocabulary) -> Distribution:
    other_rows = field.rows - sum(field.counts)
    return Distribution(pa.array([*field.tokens, "unseen"], pa.string()), [*field.counts, other_rows])
