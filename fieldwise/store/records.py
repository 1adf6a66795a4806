"""Typed records: the results that modules pass to each other, and that are stored or printed as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Its fields are its JSON keys. Reading ignores unknown keys, so a later version may add some."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True, defer_build=True)

    def to_document(self) -> dict[str, Any]:
        """As plain lists, dicts, text and numbers. Call this only to store or to print the record."""
        return self.model_dump(mode="json")
