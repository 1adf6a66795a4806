"""`fieldwise transform`"""

from collections.abc import Sequence
from typing import Any

from jobs.commands.score import write_for_rows
from jobs.workspace import Workspace

DEFAULT_VIEWS = ("z", "id")


def run(
    workspace: Workspace, input: str, output: str, bundle: str | None = None, views: Sequence[str] | None = None
) -> dict[str, Any]:
    from pipelines.scoring import view_outputs

    model = workspace.bundle(bundle)
    return write_for_rows(workspace, "transform", input, output, model, view_outputs(model, views or DEFAULT_VIEWS))


def describe(result: dict[str, Any]) -> str:
    return f"Transformed {result['rows']:,} rows\nTable:  {result['table']}"
