"""Where statistics came from."""

from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer

from fieldwise.data.split_description import SplitDescription
from fieldwise.store.records import Record


class Origin(Record):
    """The rows that statistics were fitted on. A fit in memory sets nothing here. It is no part of their id."""

    source: str | None = None
    format: str | None = None
    version: int | None = None  # of a Delta table
    fingerprint: str | None = None
    where: str | None = None
    label: str | None = None
    positive: list[str] | None = None
    split: SplitDescription | None = None
    frozen_since: SplitDescription | None = None  # after warm starts: the split of the fit that they have kept

    def frozen_to(self, earlier: Self) -> Self:
        """Return the origin of statistics that keep those of `earlier`."""
        return self.model_copy(update={"frozen_since": earlier.frozen_since or earlier.split})

    @model_serializer(mode="wrap")
    def _without_unset_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}
