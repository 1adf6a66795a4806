"""`fieldwise score`: write a model's score of each row of a table."""

from jobs.stages.batch_output import WrittenTable, write_outputs
from jobs.workspace import Workspace


def run(workspace: Workspace, input: str, output: str, bundle: str | None = None) -> WrittenTable:
    from pipelines.scoring import SCORES

    return write_outputs(workspace, "score", input, output, workspace.bundle(bundle), SCORES)


def describe(result: WrittenTable) -> str:
    return f"Scored {result.rows:,} rows\nTable:  {result.table}"
