"""JSON documents as they are stored, and the hash that names a set of values."""

import hashlib
import json
from typing import Any

from fieldwise.errors import DamagedError, NewerFormatError
from fieldwise.store.storage.files import read_bytes

_DIGEST_DIGITS = 16
_LENGTH_BYTES = 8


def to_json(document: Any) -> bytes:
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def from_json(content: bytes, name: str, version: int | None) -> dict[str, Any]:
    """Parse a stored document. Unless `version` is None, refuse a document whose format is newer than that."""
    try:
        document: dict[str, Any] = json.loads(content)
        stored_version = int(document["format_version"])
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{name} is damaged, or Fieldwise did not write it. Restore or rebuild it.") from None
    if version is not None and stored_version > version:
        raise NewerFormatError(
            f"{name} has format {stored_version}, but this version of Fieldwise reads up to {version}. "
            "Upgrade Fieldwise."
        )
    return document


def read_json(location: str, version: int | None) -> dict[str, Any]:
    return from_json(read_bytes(location), location, version)


def digest(*parts: Any) -> str:
    """Return a short hash of some bytes, JSON values and Records. It is the same in every process and version."""
    hasher = hashlib.sha256()
    for part in parts:
        content = _as_bytes(part)
        hasher.update(len(content).to_bytes(_LENGTH_BYTES, "little"))  # so that ("ab", "c") differs from ("a", "bc")
        hasher.update(content)
    return hasher.hexdigest()[:_DIGEST_DIGITS]


def _as_bytes(part: Any) -> bytes:
    if isinstance(part, bytes):
        return part
    return json.dumps(part, sort_keys=True, default=_as_json_value).encode()


def _as_json_value(value: Any) -> Any:
    """Convert what JSON cannot hold: a Record to its document, and anything else, such as a date, to its text."""
    return value.to_document() if hasattr(value, "to_document") else str(value)
