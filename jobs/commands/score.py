"""`fieldwise score`"""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from fieldwise.config.loading import is_read_as_data
from fieldwise.errors import InputError, NotReadyError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import storage
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.scoring import Outputs


def run(workspace: Workspace, input: str, output: str, bundle: str | None = None) -> dict[str, Any]:
    from pipelines.scoring import SCORES

    return write_for_rows(workspace, "score", input, output, workspace.bundle(bundle), SCORES)


def write_for_rows(
    workspace: Workspace, job: str, input: str, output: str, bundle: Bundle, outputs: "Outputs"
) -> dict[str, Any]:
    from pipelines.delta_tables import check_replaceable, replace_table
    from pipelines.scoring import add_outputs, with_whole_numbers
    from pipelines.sources.emptiness import has_rows
    from pipelines.sources.snapshot import holds_nothing, pin_like
    from pipelines.sources.source import open_table

    config, input, output = workspace.config, storage.absolute(input), storage.absolute(output)
    for name, path in (("--input", input), ("source", config.source.path)):
        if path and is_read_as_data(path, output, ["part-00000.snappy.parquet"]):
            raise InputError(
                f"--output {output} lies within the {name}, where it would be read as data. Put it beside."
            )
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
    with with_whole_numbers(rows) if snapshot.format == "csv" else nullcontext(rows) as typed:
        return {"rows": replace_table(typed, output, job), "table": output, "bundle": bundle.folder}


def describe(result: dict[str, Any]) -> str:
    return f"Scored {result['rows']:,} rows\nTable:  {result['table']}"
