"""Which validation rows the current model was not trained on, and two models' scores of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.config.settings import SplitSettings
from fieldwise.data.hashing import hash_rows, hash_values
from fieldwise.data.split import Split, contents_of
from fieldwise.errors import InputError
from fieldwise.gates.histogram import Floats
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.samples import Samples

SCORED = pa.schema(
    [(name, pa.float64()) for name in ("label", "weight", "candidate", "current")]
    + [("digest", pa.int64()), ("refusal", pa.string())]  # a row with a refusal holds nothing else
)
MAX_OVERLAP = 0.05
LEAST_MATCHES = 20


def split_of(origin: Mapping[str, Any], columns: Sequence[str]) -> Split | None:
    """The split that a model without a window was trained with, for a table of these columns.

    `origin` is that of its statistics. None if they do not tell, or if the table lacks a column for it.
    """
    described = dict(origin.get("split") or {})
    if not described or "zone" in described:
        return None
    if isinstance(described.get("hash"), str):
        del described["hash"]
        return Split(SplitSettings(**described), contents_of(columns, origin["label"]), by_contents=True)
    split = Split.undated(SplitSettings(**described), [], origin["label"], columns)
    return split if set(split.columns) <= set(columns) else None


def score_pair(rows: pa.Table, labels: Floats, weights: Floats, candidate: Scorer, current: Scorer) -> pa.RecordBatch:
    """As `SCORED`. A field that the rows lack counts as missing, as it would in production."""
    present = set(rows.column_names)
    fields = {name: rows[name] if name in present else pa.nulls(len(rows), pa.string()) for name in current.fields}
    try:
        current_scores = current.predict(fields)
    except InputError as refusal:
        return refused(refusal)
    digests = row_digests(rows, [name for name in current.fields if name in present])
    columns = [labels, weights, candidate.predict(rows), current_scores, digests, pa.nulls(len(rows))]
    return pa.record_batch(columns, names=SCORED.names).cast(SCORED)


def refused(refusal: InputError) -> pa.RecordBatch:
    """For rows that the current model cannot read. That is no fault of the candidate, so it is not raised."""
    return pa.RecordBatch.from_pylist([{"refusal": str(refusal)}], SCORED)


@dataclass(frozen=True)
class Overlap:
    """Whether some rows were among a model's train rows, as far as its sample of those can tell."""

    is_found: bool
    is_detectable: bool  # whether it would have been found

    @classmethod
    def of(cls, digests: NDArray[np.int64], samples: Samples, fields: Sequence[str]) -> "Overlap":
        """`digests` are the rows', over `fields`."""
        trained = row_digests(samples.train.rows, fields)
        sampled_share = len(trained) / samples.shards.rows["train"]
        matches = np.isin(digests, trained)
        # Rows can be equal by chance. The model's own validation rows show how often.
        by_chance = np.isin(row_digests(samples.valid.rows, fields), trained).mean()
        is_found = matches.mean() - 2 * by_chance > MAX_OVERLAP * sampled_share and matches.sum() >= 5
        return cls(bool(is_found), bool(fields) and sampled_share * len(digests) >= LEAST_MATCHES)


def row_digests(rows: pa.Table, fields: Sequence[str]) -> NDArray[np.int64]:
    return hash_rows(rows, fields, hash_values).view(np.int64) if fields else np.zeros(len(rows), np.int64)
