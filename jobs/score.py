"""`fieldwise score`"""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from fieldwise import storage
from fieldwise.bundle import Bundle
from fieldwise.errors import InputError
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
    from pipelines.snapshot import pin_like
    from pipelines.source import open_table

    config, input, output = workspace.config, storage.absolute(input), storage.absolute(output)
    for name, path in (("--input", input), ("source", config.source.path)):
        if path and storage.contains(path, output):
            raise InputError(
                f"--output {output} lies within the {name}, where it would be read as data. Put it beside."
            )
    snapshot = pin_like(config.source, input)
    rows = add_outputs(open_table(workspace.spark, snapshot), input, bundle, config.key, outputs)
    check_replaceable(workspace.spark(), output, job)
    with with_whole_numbers(rows) if snapshot.format == "csv" else nullcontext(rows) as typed:
        return {"rows": replace_table(typed, output, job), "table": output, "bundle": bundle.folder}


def describe(result: dict[str, Any]) -> str:
    return f"Scored {result['rows']:,} rows\nTable:  {result['table']}"
