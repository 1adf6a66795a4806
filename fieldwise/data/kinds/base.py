"""What a kind of field must supply.

A field passes through three objects, and each kind has a class for each:

    PlannedField   the field's settings; it tallies blocks of train rows, and fits itself from the merged tallies
    FittedField    the field's statistics, which are stored
    FieldRule      the part of those that turns a column into model input

The kind itself, a `FieldKind`, creates and loads its fields. It also supplies all else that differs between kinds:
serving, the ONNX graph, views, probes and drift. The model's part for a kind needs torch, so it is in
`training.model.embedders`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.config.settings import StatisticsSettings
from fieldwise.data.blocks import BlockDtype
from fieldwise.data.categories import Tokens
from fieldwise.data.columns import Column, Rows
from fieldwise.data.kinds.graph_builder import GraphBuilder, GraphDtype
from fieldwise.data.kinds.row_texts import row_texts
from fieldwise.stats.drift_measures import FieldSample, Measure
from fieldwise.stats.summary import Summary
from fieldwise.store.records import Record

RowIndices = NDArray[np.intp]


class FieldRule(Protocol):
    """Turns a field's raw column into its columns of a block. It is pickled for every Spark task, so keep it small."""

    @property
    def name(self) -> str: ...

    @property
    def width(self) -> int:
        """The number of columns that the field takes up, in its block and in the graph's input."""

    def transform(self, column: Column) -> NDArray[Any]:
        """Return an array of the shape (rows, width), or (rows,) if the width is 1.

        A column of nothing but nulls may have the type of text, whatever the field's usual type is.
        """


class FittedField(ABC):
    """The statistics of one field, from the train rows."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of train rows in which the field has a value."""

    @abstractmethod
    def to_rule(self) -> FieldRule:
        """Return what transforms the field's columns."""

    @abstractmethod
    def description(self) -> Record:
        """Return the field's entry in `statistics.json`."""

    def overview(self) -> Record:
        """Return what `fieldwise stats` prints for the field."""
        return self.description()

    def stored_summaries(self) -> Sequence[Summary]:
        """Return the summaries to store beside the description."""
        return ()

    @abstractmethod
    def continues(self, earlier: "FittedField | None") -> bool:
        """Whether `earlier` gives model input of the same meaning, so that what a model learnt from it still holds."""

    @abstractmethod
    def frozen_to(self, earlier: "FittedField | None", max_size: int) -> Self:
        """Return the field that a warm start uses: `earlier` if it can be kept, and otherwise this one.

        A vocabulary may gain tokens, up to `max_size` in all.
        """


@dataclass(frozen=True)
class Tally:
    """What was gathered of one field from some rows. Spark knows how to merge each of the three parts."""

    summaries: Sequence[Summary] = ()  # merged position by position
    tokens: pa.Table | None = None  # `token` and `count`; the counts are added up, and rare tokens are dropped
    rounded: Sequence[float] = ()  # what the column's type makes of the sentinels; merged as a set


@dataclass(frozen=True)
class PlannedField(ABC):
    """A field that is yet to be fitted. It is pickled for every Spark task."""

    name: str

    @property
    def summary_count(self) -> int:
        """The number of summaries in each of its tallies."""
        return 0

    @property
    def counts_tokens(self) -> bool:
        """Whether its tallies have `tokens`."""
        return False

    @abstractmethod
    def tally(self, column: Column, rows: RowIndices | None, positives: RowIndices | None) -> Tally:
        """Gather what the fit needs from one block of rows.

        `rows` are the indices of the train rows, or None if all rows count. `positives` are the indices of the positive
        rows among the train rows, or None if there is no label.
        """

    @abstractmethod
    def fit(self, tally: Tally, rows: int) -> FittedField:
        """Finish the fit, given the merged tally of all `rows` train rows."""


@dataclass(frozen=True)
class PlanOptions:
    """What the config says that a kind may need in order to plan its fields."""

    entries: Collection[str]  # all that is under the kind's key: names and patterns, or a mapping from those to options
    settings: StatisticsSettings
    markers: Sequence[str]  # the tokens that mean missing in the source's files


class Probes(NamedTuple):
    """Raw values of one field, at which two implementations of its transform are most likely to differ."""

    values: Column  # repeated and shuffled to fill the rows
    last_rows: Column | None = None  # up to `LAST_PROBE_ROWS` values, unshuffled, so that all fields are wild at once


LAST_PROBE_ROWS = 13


class Distribution(NamedTuple):
    """Raw values of one field, and how many train rows had each."""

    values: Column
    counts: Sequence[int] | NDArray[np.int64]


class FieldKind[F: FittedField](ABC):
    """A kind of field, whose fitted fields have the class `F`. Each kind has one instance, listed in the registry."""

    name: ClassVar[str]  # its key in a config and in stored statistics, and the name of its input to the graph
    planned_type: ClassVar[type[PlannedField]]
    fitted_type: type[F]
    block: ClassVar[str]  # the name of the block that it fills, which is also an output of the graph
    dtype: ClassVar[BlockDtype]
    feed_dtype: ClassVar[GraphDtype]  # of its input to the graph
    reads_numbers: ClassVar[bool] = False  # whether a CSV reader should parse its columns as numbers
    views: ClassVar[Mapping[str, pa.DataType]]  # the forms that `fieldwise transform --as` offers, with their types
    block_view: ClassVar[str]  # the view that equals the block, which `Scorer.log_rows` logs
    conventions: ClassVar[Mapping[str, str]] = {}  # notes for whoever reads `statistics.json` in another language

    # Fitting

    @abstractmethod
    def plan(self, names: Sequence[str], options: PlanOptions) -> Sequence[PlannedField]:
        """Give its settings to each column that the config's entries have matched."""

    def tally_key(self, planned: Sequence[Any]) -> list[Any]:
        """Return the settings that a tally depends on, as parts of the key under which a day's tallies are stored.

        A kind without fields should return none, so that adding a kind changes no key.
        """
        return [asdict(field) for field in planned]

    def warn(self, fields: Mapping[str, F]) -> None:  # noqa: B027
        """Log whatever a user should know about freshly fitted fields."""

    # Storage

    @abstractmethod
    def load(self, name: str, description: Mapping[str, Any], summaries: Sequence[Summary]) -> F:
        """Rebuild a field from its stored description and summaries. Raise a ValueError if they are damaged."""

    def id_parts(self, fields: Mapping[str, F]) -> list[Any]:
        """Return the bytes and JSON values that the fields add to the id of the statistics.

        A kind without fields should return none, so that adding a kind changes no id.
        """
        parts: list[Any] = []
        for name, field in fields.items():
            parts.append([self.name, name, field.description().to_document()])
            parts.extend(summary.to_bytes() for summary in field.stored_summaries())
        return parts

    def bundle_lists(self, fields: Mapping[str, F]) -> dict[str, list[str]]:
        """Return the lists of names in a bundle's manifest, which tell a service how to fill the graph's input."""
        return {self.name: list(fields)}

    # Serving

    @abstractmethod
    def feeder(self, fields: Mapping[str, F]) -> Callable[[Rows], NDArray[Any]]:
        """Return a function from a request to the graph's input, (rows, width). It runs for every request."""

    @abstractmethod
    def add_to_graph(self, graph: GraphBuilder, fields: Mapping[str, F]) -> None:
        """Add the nodes that lead from the input `name` to the value `block`. They must do what the rules do."""

    @abstractmethod
    def in_one_type(self, field: F, column: Column) -> Column:
        """Read a column that mixes Python types into a column of one type, with the same meaning."""

    @abstractmethod
    def view(self, field: F, view: str, column: Column) -> Column:
        """Return one of `views` of a raw column."""

    # Audits

    @abstractmethod
    def probes(self, field: F, model_edges: NDArray[np.float64]) -> Probes:
        """Return values for the parity audit. `model_edges` are raw values at which the model's encoder changes bin."""

    @abstractmethod
    def distribution(self, field: F) -> Distribution:
        """Return the field's distribution in the train rows, from which synthetic rows are drawn."""

    def comparable(self, field: F, column: Column) -> Tokens:
        """Return raw values as tokens, by which a serving log is compared with the offline table.

        Equal values must give equal tokens, and a missing value the empty one. The default is exact, but loops over the
        rows in Python. Numeric fields are compared as numbers instead.
        """
        texts = row_texts(self.in_one_type(field, column))
        return pa.array(texts, pa.large_string()), np.arange(len(texts))

    def view_agrees(self, field: F, view: str, logged: Column, expected: Column) -> NDArray[np.bool_]:
        """Tell for each row whether a logged view is right. Both columns have the view's type.

        The default allows no rounding error. Numeric and categorical fields are judged by `fieldwise.audit.agreement`.
        """
        return np.asarray(row_texts(logged) == row_texts(expected))

    def drift_reader(self, field: F, sample: FieldSample | None) -> F:
        """Return the field to pass to `drift_values`, if the sample tells more about new rows than the field does."""
        return field

    @abstractmethod
    def drift_values(self, field: F, column: Column) -> NDArray[np.floating]:
        """Return a number for each new row. Spark reduces these to the summary that `measure_drift` gets."""

    @abstractmethod
    def measure_drift(self, field: F, new: Summary, sample: FieldSample | None) -> dict[str, Measure]:
        """Compare new rows with the train rows. The keys are those of a config's `drift` limits that apply."""
