"""The one type that a column is read as, whatever its files store, and the conversion to it."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

UTC_TIME = pa.timestamp("us", "UTC")
MAX_DIGITS = 38  # of a decimal in Spark
_ANY_INTEGER = pa.decimal128(19)
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def read_type(stored: pa.DataType) -> pa.DataType:
    """Spark's type for it, where Spark has one. UUIDs and times of day are text."""
    if types.is_dictionary(stored):
        return read_type(stored.value_type)
    if stored in _TEXT or stored == pa.uuid() or types.is_time(stored):
        return pa.string()
    if isinstance(stored, pa.BaseExtensionType):
        return read_type(stored.storage_type)
    if stored in _BYTES or types.is_fixed_size_binary(stored):
        return pa.binary()
    if types.is_decimal(stored):
        return pa.decimal128(stored.precision, stored.scale) if stored.precision <= MAX_DIGITS else pa.string()
    if types.is_timestamp(stored):
        return UTC_TIME if stored.tz or stored.unit in ("s", "ns") else pa.timestamp("us")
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
    return _SIGNED.get(stored, stored)


def _member_type(stored: pa.DataType) -> pa.DataType:
    """Members of lists, maps and structs are only carried along, so they get what a plain cast can give."""
    if stored == pa.uuid():
        return pa.binary()
    return pa.float32() if stored == pa.float16() else read_type(stored)


def common_type(kinds: Collection[pa.DataType]) -> pa.DataType | None:
    """The type that holds the values of all these results of `read_type`, if there is one."""
    if all(types.is_timestamp(kind) or types.is_date(kind) for kind in kinds) and len(kinds) > 1:
        return UTC_TIME if UTC_TIME in kinds else pa.timestamp("us")
    if any(map(types.is_floating, kinds)):
        kinds = [pa.float64() if types.is_integer(kind) or types.is_decimal(kind) else kind for kind in kinds]
    elif any(map(types.is_decimal, kinds)):
        kinds = [_ANY_INTEGER if types.is_integer(kind) else kind for kind in kinds]
    try:
        merged = pa.unify_schemas([pa.schema({"column": kind}) for kind in kinds], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None
    return read_type(merged.field(0).type)


def is_read_by_spark(stored: pa.DataType) -> bool:
    """Whether Spark's own reader gives exactly `read_type` of it."""
    if types.is_dictionary(stored):
        return is_read_by_spark(stored.value_type)
    if types.is_nested(stored):
        return all(is_read_by_spark(stored.field(index).type) for index in range(stored.num_fields))
    if types.is_timestamp(stored):
        return bool(stored.unit != "ns")
    if types.is_decimal(stored):
        return bool(stored.precision <= MAX_DIGITS)
    return types.is_integer(stored) or stored in (pa.bool_(), pa.float32(), pa.float64(), pa.date32(), *_TEXT, *_BYTES)


def convert(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """One file's values in the type of the whole column."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if types.is_dictionary(column.type):
        return convert(column.dictionary_decode(), kind)
    if column.type == pa.uuid() and kind == pa.string():
        return _spell_uuids(column.storage)
    if types.is_time(column.type):
        text = column.cast(pa.time64("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if types.is_duration(column.type) and types.is_integer(kind):  # a Delta table's schema says so
        return column.view(kind)
    # Nanoseconds are dropped, and integers beside floats are rounded, as in Spark.
    may_round = types.is_temporal(kind) or types.is_floating(kind) or types.is_nested(kind)
    return column.cast(kind, safe=not may_round)


def _spell_uuids(column: pa.Array) -> pa.Array:
    content = column.buffers()[1].slice(16 * column.offset, 16 * len(column))
    digits = np.frombuffer(content.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelt = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    text = pa.Array.from_buffers(pa.binary(36), len(column), [None, pa.py_buffer(spelt.tobytes())])
    return pc.if_else(column.is_valid(), text.cast(pa.string()), None)
