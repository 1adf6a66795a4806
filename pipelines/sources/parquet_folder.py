"""Plain Parquet files as one table, whose columns and types come from the footers and the folder names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from fieldwise.errors import InputError
from pipelines.sources.parquet_footers import Footer, StoredColumn, find_empty_columns, read_footers
from pipelines.sources.parquet_reader import ParquetFile
from pipelines.sources.parquet_types import common_type, read_type
from pipelines.sources.partitions import Partitions

_TYPE_OF_EMPTY_COLUMN = pa.int32()  # as in Spark


@dataclass(frozen=True)
class Conflict:
    """Stands for the type of a column whose files disagree. It is an error only for a job that reads the column."""

    message: str


@dataclass(frozen=True)
class ParquetFolder:
    """The columns of a set of Parquet files. As in Spark, names match in any case."""

    footers: Sequence[Footer]
    partitions: Partitions

    @classmethod
    def read(cls, locations: Sequence[str], partitions: Partitions) -> "ParquetFolder":
        """Read each file's footer."""
        return cls(read_footers(locations), partitions)

    def files(self, zone: str = "UTC") -> list[ParquetFile]:
        """Return a reader for each file. `zone` is the time zone of any times in folder names."""
        values_by_name = {name: column.to_pylist() for name, column in self.partitions.typed(zone).items()}
        files = []
        for index, footer in enumerate(self.footers):
            partition_values = {name: values[index] for name, values in values_by_name.items()}
            files.append(ParquetFile(footer.location, footer.rows, partition_values))
        return files

    @cached_property
    def stored(self) -> dict[str, list[StoredColumn]]:
        """The forms in which the files store each column, under the first spelling of its name.

        A partition column has no forms, and hides a column of the same name within the files.
        """
        forms_by_key = defaultdict(list)
        for schema in dict.fromkeys(footer.schema for footer in self.footers):
            for key, column in schema.columns.items():
                forms_by_key[key].append(column)
        name_by_key = {key: forms[0].name for key, forms in forms_by_key.items()}
        for name in self.partitions.names:
            name_by_key[name.lower()] = name
            forms_by_key[name.lower()] = []
        return {name: forms_by_key[key] for key, name in name_by_key.items()}

    @property
    def columns(self) -> list[str]:
        return list(self.stored)

    @cached_property
    def types(self) -> dict[str, pa.DataType | Conflict]:
        """The type that each column is read as."""
        types: dict[str, pa.DataType | Conflict] = {}
        differing_names = []
        for name, forms in self.stored.items():
            read_types = {read_type(form.type) for form in forms} - {pa.null()}
            if len(read_types) > 1:
                differing_names.append(name)
            types[name] = read_types.pop() if read_types else _TYPE_OF_EMPTY_COLUMN
        for name, values in self.partitions.typed().items():
            types[name] = values.type
        types.update(self._merged_types(differing_names))
        return types

    def schema(self, names: Iterable[str]) -> pa.Schema:
        """Return the schema of these columns, or raise an error if the files disagree on one of them."""
        types = {name: self.types[name] for name in names}
        for data_type in types.values():
            if isinstance(data_type, Conflict):
                raise InputError(data_type.message)
        return pa.schema(types)

    @property
    def misread_by_spark(self) -> bool:
        """Whether a reader that takes Spark's word for the types would get some value wrong."""
        for forms in self.stored.values():
            if any(form.in_legacy_calendar or pa.types.is_duration(form.type) for form in forms):
                return True
        return self.partitions.misread_by_spark

    def _merged_types(self, names: Collection[str]) -> dict[str, pa.DataType | Conflict]:
        """Find one type for each of these columns, which the files store in several.

        A file in which a column is all null has no say in its type: pandas stores that as floats, even for text.
        """
        if not names:
            return {}
        empty_keys_by_file = find_empty_columns(self.footers, {name.lower() for name in names})
        merged = {}
        for name in names:
            key = name.lower()
            first_file_by_type: dict[pa.DataType, str] = {}
            for footer, empty_keys in zip(self.footers, empty_keys_by_file, strict=True):
                column = footer.schema.columns.get(key)
                if column is not None and key not in empty_keys:
                    first_file_by_type.setdefault(read_type(column.type), footer.location)
            first_file_by_type.pop(pa.null(), None)
            merged[name] = _merged_type(name, first_file_by_type)
        return merged


def _merged_type(name: str, first_file_by_type: dict[pa.DataType, str]) -> pa.DataType | Conflict:
    if not first_file_by_type:
        return _TYPE_OF_EMPTY_COLUMN
    data_type = common_type(first_file_by_type)
    if data_type is not None:
        return data_type
    examples = [f"{file_type} in {location}" for file_type, location in first_file_by_type.items()]
    return Conflict(f"Column {name!r} holds {', but '.join(examples)}. Give each column one type in all files.")
