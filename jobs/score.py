"""`fieldwise score`"""

from contextlib import nullcontext
from typing import Any

from fieldwise import storage
from fieldwise.bundle import Bundle
from fieldwise.errors import InputError
from fieldwise.stages import current_bundle
from jobs.workspace import Workspace


def run(workspace: Workspace, input: str, output: str, bundle: str | None = None) -> dict[str, Any]:
    from pipelines.delta_tables import check_replaceable, replace_table
    from pipelines.scoring import score_rows, with_whole_numbers
    from pipelines.snapshot import pin_like
    from pipelines.source import open_table

    config, input, output = workspace.config, storage.absolute(input), storage.absolute(output)
    model = Bundle.read(bundle or current_bundle(config.output))
    for name, path in (("--input", input), ("source", config.source.path)):
        if path and storage.contains(path, output):
            raise InputError(
                f"--output {output} lies within the {name}, where it would be read as data. Put it beside."
            )
    snapshot = pin_like(config.source, input, workspace.spark)
    scores = score_rows(open_table(workspace.spark, snapshot), input, model, config.key)
    check_replaceable(workspace.spark(), output, "score")
    with with_whole_numbers(scores) if snapshot.format == "csv" else nullcontext(scores) as typed:
        return {"rows": replace_table(typed, output, "score"), "table": output, "bundle": model.folder}


def describe(result: dict[str, Any]) -> str:
    return f"Scored {result['rows']:,} rows\nTable:  {result['table']}"
