"""A filter that lets a task drop most unwanted rows by their keys, before Spark has to move them."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fieldwise.data.columns import Column

SLOTS = 1 << 26  # the bits take 8 MiB


@dataclass(frozen=True)
class KeyFilter:
    """A Bloom filter with one hash function. It passes every wanted key, and a few others."""

    bits: Broadcast[NDArray[np.uint8]]

    @classmethod
    def of(cls, wanted: DataFrame) -> Self:
        """Build the filter for the text in the column `key`."""
        slots = wanted.select((F.crc32("key") % SLOTS).cast("int")).distinct().toArrow()
        is_used = np.zeros(SLOTS, bool)
        is_used[slots.column(0).to_numpy()] = True
        return cls(wanted.sparkSession.sparkContext.broadcast(np.packbits(is_used, bitorder="little")))

    def passes(self, keys: Column) -> NDArray[np.bool_]:
        checksums = map(zlib.crc32, keys.cast(pa.binary()).to_pylist())
        slots = np.fromiter(checksums, np.int64, len(keys)) % SLOTS
        byte_numbers = slots >> 3
        bit_numbers = slots & 7
        return ((self.bits.value[byte_numbers] >> bit_numbers) & 1).astype(bool)

    def destroy(self) -> None:
        """Free the executors' copies."""
        self.bits.destroy()
