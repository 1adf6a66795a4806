"""The two files that hold statistics: a readable JSON document, and the summaries in Parquet."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.data.kinds.base import FittedField
from fieldwise.data.kinds.registry import KINDS
from fieldwise.stats.origin import Origin
from fieldwise.stats.summary import Summary
from fieldwise.store import storage
from fieldwise.store.records import Record

FORMAT_VERSION = 2
DOCUMENT = "statistics.json"
SUMMARIES = "summaries.parquet"


class Header(Record):
    """The document's keys that belong to no field. It also has a key for each kind, with that kind's fields."""

    stats_id: str
    origin: Origin
    rows: int
    positives: int | None


def write_files(header: Header, fields: Mapping[str, FittedField]) -> dict[str, bytes]:
    """Return the content of each file, by its name."""
    conventions: dict[str, str] = {}
    for kind in KINDS:
        conventions.update(kind.conventions)
    document = {
        "format_version": FORMAT_VERSION,
        "stats_id": header.stats_id,
        "origin": header.origin.to_document(),
        "conventions": conventions,
        "rows": header.rows,
        "positives": header.positives,
    }
    for kind in KINDS:
        document[kind.name] = {
            name: field.description().to_document()
            for name, field in fields.items()
            if isinstance(field, kind.fitted_type)
        }
    return {DOCUMENT: storage.to_json(document), SUMMARIES: _write_summaries(fields)}


def read_files(json_content: bytes, parquet_content: bytes, folder: str) -> tuple[Header, dict[str, FittedField]]:
    """Parse what `write_files` gave. Damage may raise a KeyError, a ValueError or an OSError."""
    document = storage.from_json(json_content, f"{folder}/{DOCUMENT}", FORMAT_VERSION)
    summaries = _read_summaries(parquet_content)
    fields = {}
    for kind in KINDS:
        descriptions = document.get(kind.name, {})  # the statistics may be older than the kind
        for name, description in descriptions.items():
            fields[name] = kind.load(name, description, summaries[name])
    return Header.model_validate(document), fields


def _write_summaries(fields: Mapping[str, FittedField]) -> bytes:
    names = []
    summaries = []
    for name, field in fields.items():
        for summary in field.stored_summaries():
            names.append(name)
            summaries.append(summary.to_bytes())
    table = pa.table({"field": pa.array(names, pa.string()), "summary": pa.array(summaries, pa.large_binary())})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


def _read_summaries(content: bytes) -> defaultdict[str, list[Summary]]:
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    summaries = defaultdict(list)
    for name, summary in zip(table["field"], table["summary"], strict=True):
        summaries[name.as_py()].append(Summary.from_bytes(summary.as_py()))
    return summaries
