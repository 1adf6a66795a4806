"""Run suites on small tables, and keep the project that a data team can open in its own installation."""

import html
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import great_expectations as gx
import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.checkpoint import UpdateDataDocsAction
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation import Expectation

from fieldwise.store import storage

DATA_DOCS = "gx/uncommitted/data_docs/local_site/index.html"
TABLE = "lines.parquet"


@dataclass(frozen=True)
class Failure:
    description: str
    lines: list[int]  # the rows of the table at fault; none if it is the table as a whole


@dataclass(frozen=True)
class Verdict:
    passed: bool
    failed_fields: list[str]
    causes: dict[str, str]  # by field; a name in brackets stands for a fault of the whole
    rows_checked: int
    data_docs: str

    @classmethod
    def of(
        cls, failures: Sequence[Failure], by_field: Mapping[str, str], whole: Mapping[str, str], rows: int, folder: str
    ) -> "Verdict":
        return cls(not failures, list(by_field), {**whole, **by_field}, rows, f"{folder}/{DATA_DOCS}")


def complete(lines: int, counts: Sequence[str]) -> list[Expectation]:
    """A range check alone passes on no rows and on NaN, so each suite also asserts that everything was counted."""
    return [
        gxe.ExpectTableRowCountToEqual(value=lines, description="not every check was made"),
        *(gxe.ExpectColumnValuesToNotBeNull(column=count, description="was not counted") for count in counts),
    ]


def run_checkpoint(name: str, table: pa.Table, expectations: Sequence[Expectation], folder: str) -> list[Failure]:
    """Write the project, its Data Docs and the table to `folder`, and return the expectations that failed.

    The table's first column names its lines.
    """
    frame = table.to_pandas().rename_axis("line").reset_index()
    for column in table.schema:
        if pa.types.is_string(column.type):  # Data Docs put values into their pages as they are
            frame[column.name] = frame[column.name].map(html.escape, na_action="ignore")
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
            result_format={"result_format": "COMPLETE", "unexpected_index_column_names": list(frame.columns[:2])},
        )
        (validated,) = context.checkpoints.add(checkpoint).run({"dataframe": frame}).run_results.values()
        frame.to_parquet(Path(project, TABLE))
        for file in Path(project).rglob("*"):
            # Data Docs come with 3 MB of tutorial animations, which no page shows.
            if file.is_file() and file.suffix != ".gif":
                storage.write_bytes(f"{folder}/{file.relative_to(project)}", file.read_bytes())
    return [
        Failure(str(result.expectation.description), _lines(result.result))
        for result in validated.results
        if not result.success
    ]


def _lines(result: Mapping[str, list[dict[str, int]]]) -> list[int]:
    return [int(row["line"]) for row in result.get("unexpected_index_list") or []]
