"""The one type that a column is read as, whatever its files store, and the conversion to that type."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

UTC_TIME = pa.timestamp("us", "UTC")
LOCAL_TIME = pa.timestamp("us")
MAX_DECIMAL_DIGITS = 38  # in Spark

_DECIMAL_FOR_ANY_INTEGER = pa.decimal128(19)
_SIGNED_TYPE_FOR = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_OTHER_TYPES_OF_SPARK = (pa.bool_(), pa.float32(), pa.float64(), pa.date32(), *_TEXT_TYPES, *_BINARY_TYPES)

_UUID_BYTES = 16
_UUID_DIGITS = 2 * _UUID_BYTES
_UUID_DASHES = [8, 12, 16, 20]  # how many digits come before each dash


def read_type(stored: pa.DataType) -> pa.DataType:
    """Return the type that a stored type is read as: Spark's, where Spark has one. UUIDs and times of day are text."""
    if types.is_dictionary(stored):
        return read_type(stored.value_type)
    if stored in _TEXT_TYPES or stored == pa.uuid() or types.is_time(stored):
        return pa.string()
    if isinstance(stored, pa.BaseExtensionType):
        return read_type(stored.storage_type)
    if stored in _BINARY_TYPES or types.is_fixed_size_binary(stored):
        return pa.binary()
    if types.is_decimal(stored):
        return pa.decimal128(stored.precision, stored.scale) if stored.precision <= MAX_DECIMAL_DIGITS else pa.string()
    if types.is_timestamp(stored):
        # Seconds stand for the INT96 type. Spark takes that, and nanoseconds, for UTC even if no zone is stored.
        return UTC_TIME if stored.tz or stored.unit in ("s", "ns") else LOCAL_TIME
    if types.is_date(stored):
        return pa.date32()
    if types.is_duration(stored):
        return pa.duration("us")
    if types.is_struct(stored):
        return pa.struct([(field.name, _member_type(field.type)) for field in stored])
    if types.is_map(stored):
        return pa.map_(_member_type(stored.key_type), _member_type(stored.item_type))
    if types.is_nested(stored):
        return pa.list_(_member_type(stored.value_type))
    return _SIGNED_TYPE_FOR.get(stored, stored)


def _member_type(stored: pa.DataType) -> pa.DataType:
    """Members of lists, maps and structs are only carried along, so they get a type that a plain cast can give."""
    if stored == pa.uuid():
        return pa.binary()
    if stored == pa.float16():
        return pa.float32()
    return read_type(stored)


def common_type(read_types: Collection[pa.DataType]) -> pa.DataType | None:
    """Return the type that holds the values of all these results of `read_type`, or None if there is none."""
    if len(read_types) > 1 and all(map(_is_date_or_timestamp, read_types)):
        return UTC_TIME if UTC_TIME in read_types else LOCAL_TIME
    if any(map(types.is_floating, read_types)):
        read_types = [pa.float64() if _is_exact_number(data_type) else data_type for data_type in read_types]
    elif any(map(types.is_decimal, read_types)):
        read_types = [
            _DECIMAL_FOR_ANY_INTEGER if types.is_integer(data_type) else data_type for data_type in read_types
        ]
    schemas = [pa.schema({"column": data_type}) for data_type in read_types]
    try:
        merged = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None
    return read_type(merged.field("column").type)


def _is_date_or_timestamp(data_type: pa.DataType) -> bool:
    return bool(types.is_date(data_type) or types.is_timestamp(data_type))


def _is_exact_number(data_type: pa.DataType) -> bool:
    return bool(types.is_integer(data_type) or types.is_decimal(data_type))


def is_read_by_spark(stored: pa.DataType) -> bool:
    """Whether Spark's own reader gives exactly `read_type(stored)`."""
    if types.is_dictionary(stored):
        return is_read_by_spark(stored.value_type)
    if types.is_nested(stored):
        return all(is_read_by_spark(stored.field(index).type) for index in range(stored.num_fields))
    if types.is_timestamp(stored):
        return bool(stored.unit != "ns")
    if types.is_decimal(stored):
        return bool(stored.precision <= MAX_DECIMAL_DIGITS)
    return types.is_integer(stored) or stored in _OTHER_TYPES_OF_SPARK


def convert(column: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert one file's values to the type of the whole column."""
    if column.type == target:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    if types.is_dictionary(column.type):
        return convert(column.dictionary_decode(), target)
    if column.type == pa.uuid() and target == pa.string():
        return _spell_uuids(column.storage)
    if types.is_time(column.type):
        text = column.cast(pa.time64("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if types.is_duration(column.type) and types.is_integer(target):  # a Delta table's schema may say so
        return column.view(target)
    # Nanoseconds are dropped, and integers beside floats are rounded, as in Spark.
    may_round = types.is_temporal(target) or types.is_floating(target) or types.is_nested(target)
    return column.cast(target, safe=not may_round)


def _spell_uuids(column: pa.Array) -> pa.Array:
    """Turn 16 bytes in each row into text such as 00112233-4455-6677-8899-aabbccddeeff, without a loop in Python."""
    content = column.buffers()[1].slice(_UUID_BYTES * column.offset, _UUID_BYTES * len(column))
    digits = np.frombuffer(content.to_pybytes().hex().encode(), np.uint8).reshape(-1, _UUID_DIGITS)
    characters = np.insert(digits, _UUID_DASHES, ord("-"), axis=1)
    text_type = pa.binary(_UUID_DIGITS + len(_UUID_DASHES))
    text = pa.Array.from_buffers(text_type, len(column), [None, pa.py_buffer(characters.tobytes())])
    return pc.if_else(column.is_valid(), text.cast(pa.string()), None)
