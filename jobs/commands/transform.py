"""`fieldwise transform`: write what a model's preprocessing makes of each row of a table."""

from collections.abc import Sequence

from jobs.stages.batch_output import WrittenTable, write_outputs
from jobs.workspace import Workspace

DEFAULT_VIEWS = ("z", "id")


def run(
    workspace: Workspace, input: str, output: str, bundle: str | None = None, views: Sequence[str] | None = None
) -> WrittenTable:
    from pipelines.scoring import view_outputs

    model = workspace.bundle(bundle)
    outputs = view_outputs(model, views or DEFAULT_VIEWS)
    return write_outputs(workspace, "transform", input, output, model, outputs)


def describe(result: WrittenTable) -> str:
    return f"Transformed {result.rows:,} rows\nTable:  {result.table}"
