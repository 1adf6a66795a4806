"""Put a table through a bundle, and write the result as a Delta table. `score` and `transform` share this stage."""

from typing import TYPE_CHECKING

from fieldwise.config.locations import is_read_as_data
from fieldwise.errors import InputError, NotReadyError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import storage
from fieldwise.store.records import Record
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.scoring import Outputs

_TYPICAL_OUTPUT_FILE = "part-00000.snappy.parquet"


class WrittenTable(Record):
    """The table that was written, and the bundle that its columns came from."""

    rows: int
    table: str
    bundle: str


def write_outputs(
    workspace: Workspace, job: str, input: str, output: str, bundle: Bundle, outputs: "Outputs"
) -> WrittenTable:
    """Compute `outputs` for each row of `input`, and replace what an earlier run of `job` wrote to `output`."""
    from pipelines.delta_tables import check_replaceable, replace_table
    from pipelines.scoring import add_outputs, with_whole_numbers
    from pipelines.sources.emptiness import has_rows
    from pipelines.sources.snapshot import holds_nothing, pin_like
    from pipelines.sources.source import open_table

    config = workspace.config
    input = storage.absolute(input)
    output = storage.absolute(output)
    _check_outside(output, input, "--input")
    if config.source.path:
        _check_outside(output, config.source.path, "source")

    # An input can be empty in three ways: it has no files, its files have no columns, or they have no rows.
    no_rows = NotReadyError(f"{input} has no rows yet, so {output} is left as it is.")
    if holds_nothing(input):
        raise no_rows
    snapshot = pin_like(config.source, input)
    table = open_table(workspace.spark, snapshot)
    if not table.columns:
        raise no_rows
    rows = add_outputs(table, input, bundle, config.key, outputs)
    check_replaceable(workspace.spark(), output, job)
    if not has_rows(table, bundle.statistics.fields[0]):
        raise no_rows

    if snapshot.format == "csv":
        with with_whole_numbers(rows) as typed_rows:
            row_count = replace_table(typed_rows, output, job)
    else:
        row_count = replace_table(rows, output, job)
    return WrittenTable(rows=row_count, table=output, bundle=bundle.folder)


def _check_outside(output: str, path: str, name: str) -> None:
    if is_read_as_data(path, output, [_TYPICAL_OUTPUT_FILE]):
        raise InputError(f"--output {output} lies within the {name}, where it would be read as data. Put it beside.")
