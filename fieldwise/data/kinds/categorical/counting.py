"""Count the tokens of a column. A token is a category as text."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fieldwise.data.categories import to_tokens
from fieldwise.data.columns import Column
from fieldwise.serving.spellings import form_of

TOKEN_COUNTS = pa.schema([("token", pa.large_string()), ("count", pa.int64())])
FORM_SAMPLE = 256  # so many of a block's distinct tokens show how a hashed field is spelt


def count_tokens(column: Column, name: str, hashed: bool = False) -> pa.Table:
    """Return each token with its count. A token may be listed more than once, and "" counts the missing values.

    A hashed field keeps no tokens. So their forms, such as "fraction", are counted in their place.
    """
    tokens, indices = to_tokens(column, name)
    counts = pa.table([tokens, np.bincount(indices, minlength=len(tokens))], schema=TOKEN_COUNTS)
    if not hashed:
        return counts
    missing = counts.filter(pc.field("token") == "")
    return pa.concat_tables([missing, _count_forms(counts.slice(0, FORM_SAMPLE))])


def _count_forms(token_counts: pa.Table) -> pa.Table:
    forms = Counter[str]()
    for row in token_counts.to_pylist():
        if form := form_of(row["token"]):
            forms[form] += row["count"]
    return pa.table([list(forms), list(forms.values())], schema=TOKEN_COUNTS)
