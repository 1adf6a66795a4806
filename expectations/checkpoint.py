"""Run a suite on a small table, and keep the project that a data team can open in its own installation."""

import html
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import great_expectations as gx
import pyarrow as pa
from great_expectations.checkpoint import UpdateDataDocsAction
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation import Expectation

from fieldwise import storage

DATA_DOCS = "gx/uncommitted/data_docs/local_site/index.html"


@dataclass(frozen=True)
class Failure:
    description: str
    lines: list[int]  # the rows of the table at fault; none if it is the table as a whole


def run_checkpoint(name: str, table: pa.Table, expectations: Sequence[Expectation], folder: str) -> list[Failure]:
    """Write the project and its Data Docs to `folder`, and return the expectations that failed."""
    frame = table.to_pandas().rename_axis("line").reset_index()
    frame["field"] = frame["field"].map(html.escape)  # Data Docs put values into their pages as they are
    with tempfile.TemporaryDirectory() as project:
        context = gx.get_context(mode="file", project_root_dir=project)
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        context.variables.analytics_enabled = False
        context.variables.save()
        asset = context.data_sources.add_pandas("fieldwise").add_dataframe_asset(name)
        suite = context.suites.add(gx.ExpectationSuite(name, list(expectations)))
        validation = gx.ValidationDefinition(
            name=name, data=asset.add_batch_definition_whole_dataframe("all"), suite=suite
        )
        checkpoint = gx.Checkpoint(
            name=name,
            validation_definitions=[context.validation_definitions.add(validation)],
            actions=[UpdateDataDocsAction(name="data_docs")],
            result_format={"result_format": "COMPLETE", "unexpected_index_column_names": ["line", "field"]},
        )
        (validated,) = context.checkpoints.add(checkpoint).run({"dataframe": frame}).run_results.values()
        for file in Path(project).rglob("*"):
            if file.is_file():
                storage.write_bytes(f"{folder}/{file.relative_to(project)}", file.read_bytes())
    return [
        Failure(
            str(result.expectation.description),
            [int(row["line"]) for row in result.result.get("unexpected_index_list") or []],
        )
        for result in validated.results
        if not result.success
    ]
