"""Run a suite on a small table, and keep the project, which a data team can open in its own Great Expectations."""

import html
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import great_expectations as gx
import pyarrow as pa
from great_expectations import expectations as gxe
from great_expectations.checkpoint import UpdateDataDocsAction
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation import Expectation

from expectations.importing import without_analytics
from fieldwise.store import storage
from fieldwise.store.verdicts import Verdict

DATA_DOCS = "gx/uncommitted/data_docs/local_site/index.html"
TABLE = "lines.parquet"
_ROW_NUMBER = "line"  # a column that is added to the table


@dataclass(frozen=True)
class Failure:
    """An expectation that was not met."""

    description: str
    rows: list[int]  # the numbers of the rows at fault; empty if the fault is in the table as a whole


def make_verdict(
    failures: Sequence[Failure],
    field_causes: Mapping[str, str],
    table_causes: Mapping[str, str],
    rows_checked: int,
    folder: str,
) -> Verdict:
    """Return the verdict of the checkpoint that was run in `folder`.

    `field_causes` explains the failures by field. `table_causes` explains those of the whole table, by bracketed name.
    """
    return Verdict(
        passed=not failures,
        failed_fields=list(field_causes),
        causes={**table_causes, **field_causes},
        rows_checked=rows_checked,
        data_docs=f"{folder}/{DATA_DOCS}",
    )


def expect_complete(rows: int, counts: Sequence[str]) -> list[Expectation]:
    """Expect the table to have `rows` rows, and no null in the columns `counts`.

    Every suite needs this, because a range check passes on no rows and on NaN.
    """
    suite: list[Expectation] = [gxe.ExpectTableRowCountToEqual(value=rows, description="not every check was made")]
    for column in counts:
        suite.append(gxe.ExpectColumnValuesToNotBeNull(column=column, description="was not counted"))
    return suite


def run_checkpoint(name: str, table: pa.Table, expectations: Sequence[Expectation], folder: str) -> list[Failure]:
    """Write the project, its Data Docs and the table to `folder`, and return the expectations that failed.

    Data Docs identify a row by the table's first column.
    """
    frame = _to_frame(table)
    with without_analytics(), _temporary_project() as project:
        checkpoint = _make_checkpoint(project, name, expectations, index_columns=[_ROW_NUMBER, table.column_names[0]])
        (validation,) = checkpoint.run({"dataframe": frame}).run_results.values()
        frame.to_parquet(Path(project, TABLE))
        _copy_project(Path(project), folder)
    return [
        Failure(str(outcome.expectation.description), _rows_at_fault(outcome.result))
        for outcome in validation.results
        if not outcome.success
    ]


@contextmanager
def _temporary_project() -> Iterator[str]:
    """Yield a folder for a project. Great Expectations adds its plugins to `sys.path`, which is undone at the end."""
    with tempfile.TemporaryDirectory() as temporary:
        project = str(Path(temporary).resolve())  # as Great Expectations spells it
        try:
            yield project
        finally:
            for entry in [entry for entry in sys.path if str(entry).startswith(project)]:
                sys.path.remove(entry)
                sys.path_importer_cache.pop(entry, None)


def _to_frame(table: pa.Table) -> Any:
    """Convert the table to pandas, with its rows numbered and its text safe to show."""
    frame = table.to_pandas().rename_axis(_ROW_NUMBER).reset_index()
    for column in table.schema:
        if pa.types.is_string(column.type):  # Data Docs put values into their pages as they are
            frame[column.name] = frame[column.name].map(html.escape, na_action="ignore")
    return frame


def _make_checkpoint(project: str, name: str, expectations: Sequence[Expectation], index_columns: list[str]) -> Any:
    """Create a Great Expectations project with one checkpoint, which validates a whole DataFrame."""
    context = gx.get_context(mode="file", project_root_dir=project)
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    context.variables.analytics_enabled = False
    context.variables.save()
    asset = context.data_sources.add_pandas("fieldwise").add_dataframe_asset(name)
    suite = context.suites.add(gx.ExpectationSuite(name, list(expectations)))
    validation = gx.ValidationDefinition(name=name, data=asset.add_batch_definition_whole_dataframe("all"), suite=suite)
    checkpoint = gx.Checkpoint(
        name=name,
        validation_definitions=[context.validation_definitions.add(validation)],
        actions=[UpdateDataDocsAction(name="data_docs")],
        result_format={"result_format": "COMPLETE", "unexpected_index_column_names": index_columns},
    )
    return context.checkpoints.add(checkpoint)


def _copy_project(project: Path, folder: str) -> None:
    for file in project.rglob("*"):
        # Data Docs come with 3 MB of tutorial animations, which no page shows.
        if file.is_file() and file.suffix != ".gif":
            storage.write_bytes(f"{folder}/{file.relative_to(project)}", file.read_bytes())


def _rows_at_fault(result: Mapping[str, list[dict[str, int]]]) -> list[int]:
    return [int(row[_ROW_NUMBER]) for row in result.get("unexpected_index_list") or []]
