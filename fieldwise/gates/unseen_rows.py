"""Find out whether validation rows are new to the current model, and score them with two models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.hashing import hash_rows, hash_values
from fieldwise.data.split import Split
from fieldwise.errors import InputError
from fieldwise.gates.histogram import Floats
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.samples import Samples
from fieldwise.stats.origin import Origin

# One record for each row that both models scored.
SCORED = pa.schema(
    [
        ("label", pa.float64()),
        ("weight", pa.float64()),
        ("candidate", pa.float64()),
        ("current", pa.float64()),
        ("digest", pa.int64()),  # a hash of the current model's fields
        ("refusal", pa.string()),  # why the current model could not score some rows; the other columns are then null
    ]
)

MAX_OVERLAP = 0.05  # the share of the rows that a model may have been trained on
MIN_MATCHES = 5  # fewer matches than this may be chance
MIN_EXPECTED_MATCHES = 20  # if a complete overlap would give fewer matches than this, the test proves nothing


def split_of(origin: Origin, columns: Sequence[str]) -> Split | None:
    """Return the split that a model was trained with, for a table of these columns.

    `origin` is that of the model's statistics. The result is None if they record no split or a window, and if the
    table lacks a column that the split reads.
    """
    if origin.split is None or origin.label is None:
        return None
    return Split.from_description(origin.split, origin.label, columns)


def score_pair(rows: pa.Table, labels: Floats, weights: Floats, candidate: Scorer, current: Scorer) -> pa.RecordBatch:
    """Score rows with both models, as `SCORED`. A field that the rows lack is missing, as it would be in production."""
    present = set(rows.column_names)
    missing = pa.nulls(len(rows), pa.string())
    current_inputs = {name: rows[name] if name in present else missing for name in current.fields}
    try:
        current_scores = current.predict(current_inputs)
    except InputError as refusal:
        return refused(refusal)
    columns = {
        "label": labels,
        "weight": weights,
        "candidate": candidate.predict(rows),
        "current": current_scores,
        "digest": row_digests(rows, [name for name in current.fields if name in present]),
        "refusal": pa.nulls(len(rows)),
    }
    return pa.record_batch(columns).cast(SCORED)


def refused(refusal: InputError) -> pa.RecordBatch:
    """Record that the current model cannot read some rows. That is no fault of the candidate, so it is not raised."""
    return pa.RecordBatch.from_pylist([{"refusal": str(refusal)}], SCORED)


@dataclass(frozen=True)
class Overlap:
    """Whether some rows were among a model's train rows, as far as its sample of those can tell."""

    is_found: bool
    is_detectable: bool  # whether an overlap would have been found

    @classmethod
    def of(cls, digests: NDArray[np.int64], samples: Samples, fields: Sequence[str]) -> Self:
        """Look for rows, given as their `row_digests` over `fields`, in a model's sample of its train rows."""
        train_digests = row_digests(samples.train.rows, fields)
        sampled_share = len(train_digests) / samples.shards.rows["train"]
        is_match = np.isin(digests, train_digests)
        # Rows can be equal by chance. The model's own validation rows show how often.
        chance_share = np.isin(row_digests(samples.valid.rows, fields), train_digests).mean()
        excess_share = is_match.mean() - 2 * chance_share
        return cls(
            is_found=bool(excess_share > MAX_OVERLAP * sampled_share and is_match.sum() >= MIN_MATCHES),
            is_detectable=bool(fields) and sampled_share * len(digests) >= MIN_EXPECTED_MATCHES,
        )


def row_digests(rows: pa.Table, fields: Sequence[str]) -> NDArray[np.int64]:
    """Hash the values that each row has in these fields."""
    if not fields:
        return np.zeros(len(rows), np.int64)
    return hash_rows(rows, fields, hash_values).view(np.int64)
