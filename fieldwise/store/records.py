"""Typed records: the results that modules pass to each other, and that are stored or printed as JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fieldwise.errors import DamagedError


class Record(BaseModel):
    """A frozen result whose fields are its JSON keys. Reading ignores unknown keys, so a later version may add some."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True, defer_build=True)

    def to_document(self) -> dict[str, Any]:
        """Return the record as plain lists, dicts, text and numbers. Call this only to store or to print it."""
        return self.model_dump(mode="json")

    @classmethod
    def from_document(cls, document: Any, name: str) -> Self:
        """Validate a stored document. `name` says where it came from, for the message if it is damaged."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(str(part) for part in first_error["loc"])
            problem = f"`{key}`: {first_error['msg']}" if key else first_error["msg"]
            raise DamagedError(
                f"{name} is damaged, or Fieldwise did not write it ({problem}). Restore or rebuild it."
            ) from None


def omitted_if_none() -> Any:
    """Declare a field that defaults to None, and whose key is then left out of the JSON."""
    return Field(default=None, exclude_if=lambda value: value is None)
