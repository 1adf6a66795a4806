"""The commands and their arguments."""

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer

from jobs import run_command
from jobs.cli.console import execute

app = typer.Typer(
    help="From a click log with hundreds of numeric fields to an audited ranking model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TABLE = "A Delta table, or Parquet, CSV or JSON Lines files."
VIEWS = "z, input, bucket, missing, id or embedding; may be repeated. By default, z and id."


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="a.b=value", help="Override a config key.")]
Json = Annotated[bool, _flag("--json", "Print the result as one JSON object.")]
Result = Annotated[str | None, typer.Option(metavar="PATH", help="Also write that object, with `exit_code`, here.")]
Shards = Annotated[str | None, typer.Option(metavar="PATH", help="Use these shards; needs no source and no Java.")]
Bundle = Annotated[str | None, typer.Option(metavar="PATH", help="Use this bundle, not the published one.")]
Input = Annotated[str, typer.Option(metavar="PATH", help=TABLE)]
Output = Annotated[str, typer.Option(metavar="PATH", help="The Delta table to write.")]


def _shared(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="The YAML config.")],
    overrides: Overrides = None,
    json: Json = False,
    result: Result = None,
) -> None:
    """What every job with a config takes."""


def _dated(
    date: Annotated[str | None, typer.Option(metavar="DAY", help="The day of the run; by default, today.")] = None,
    cold_start: Annotated[bool, _flag("--cold-start", "Start from new weights and statistics.")] = False,
    refresh_statistics: Annotated[
        bool, _flag("--refresh-statistics", "Keep the weights, but fit statistics anew.")
    ] = False,
) -> None:
    """What a job that follows the config's `window` takes."""


def _job(dated: bool = False) -> Callable[[Callable[..., None]], None]:
    """Make a command of a function that only declares the job's own options and help."""

    def register(declared: Callable[..., None]) -> None:
        name = declared.__name__
        groups: list[Any] = [declared, *([_dated] if dated else []), _shared]

        def command(config: str, overrides: list[str] | None, json: bool, result: str | None, **own: Any) -> None:
            sys.path.append(os.getcwd())  # for a user's own encoder or backbone
            execute(name, partial(run_command, name, config, overrides or (), **own), json, result)

        options = [own for group in groups for own in inspect.signature(group).parameters.values()]
        command.__signature__ = inspect.Signature([own.replace(kind=own.KEYWORD_ONLY) for own in options])  # type: ignore[attr-defined]
        command.__annotations__ = {own.name: own.annotation for own in options}
        app.command(name, help=declared.__doc__)(command)

    return register


def _without_workspace(name: str, json: bool, result: str | None, *arguments: Any) -> None:
    execute(name, lambda: import_module(f"jobs.commands.{name}").run(*arguments), json, result)


@app.command()
def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help=TABLE)],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The label's name, or its place from 0.")],
    out: Annotated[str, typer.Option(metavar="CONFIG", help="The config to write.")] = "fieldwise.yaml",
    json: Json = False,
    result: Result = None,
) -> None:
    """Look at the data, and write a config that runs as it is."""
    _without_workspace("init", json, result, data, label, out)


@app.command()
def doctor(
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="Exit 2 unless this one can run.")] = None,
    fetch: Annotated[bool, _flag("--fetch", "Download any missing jars.")] = False,
    overrides: Overrides = None,
    json: Json = False,
    result: Result = None,
) -> None:
    """Check Java, Spark, Delta, the GPU and Horovod, and say how to mend each."""
    _without_workspace("doctor", json, result, config, overrides, fetch)


@_job(dated=True)
def run(
    shards: Shards = None,
    accept_drift: Annotated[bool, _flag("--accept-drift", "Go on although fields or labels moved.")] = False,
    no_publish: Annotated[bool, _flag("--no-publish", "Apply the gates, but leave the current model.")] = False,
) -> None:
    """Run every stage, and publish the model if it passes the gates."""


@_job()
def promote(
    bundle: Annotated[str, typer.Option(metavar="PATH", help="A bundle from `run --no-publish` or `export`.")],
    force: Annotated[bool, _flag("--force", "Pass over every gate but parity. The release records it.")] = False,
) -> None:
    """Publish a bundle if it passes the gates."""


@_job(dated=True)
def stats() -> None:
    """Fit statistics on the train rows."""


@_job(dated=True)
def shards() -> None:
    """Write shuffled, packed rows for training."""


@_job(dated=True)
def train(shards: Shards = None) -> None:
    """Train a model, and report its metrics."""


@_job(dated=True)
def export(shards: Shards = None) -> None:
    """Write the model as a self-contained bundle, without publishing it."""


@_job(dated=True)
def compare(
    dry_run: Annotated[bool, _flag("--dry-run", "List the runs, and train nothing.")] = False, shards: Shards = None
) -> None:
    """Tune and rank encoders on your data, and recommend one."""


@_job()
def audit(
    serving_log: Annotated[str | None, typer.Option(metavar="PATH", help=f"What a service logged. {TABLE}")] = None,
    bundle: Bundle = None,
) -> None:
    """Check a bundle against its training, or a service's log against the bundle and the source."""


@_job()
def drift(
    input: Annotated[str | None, typer.Option(metavar="PATH", help=f"{TABLE} By default, the source.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows from this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows before this time.")] = None,
    bundle: Bundle = None,
) -> None:
    """Compare a table with the rows that the model was trained on."""


@_job()
def score(input: Input, output: Output, bundle: Bundle = None) -> None:
    """Score a table on Spark."""


@_job()
def transform(
    input: Input,
    output: Output,
    views: Annotated[list[str] | None, typer.Option("--as", metavar="VIEW", help=VIEWS)] = None,
    bundle: Bundle = None,
) -> None:
    """Write a table's z-scores, bucket ids or embeddings, for another model to use."""


@_job()
def status() -> None:
    """Show the current model and the earlier ones."""


@_job()
def rollback(
    to: Annotated[
        int | None, typer.Option(metavar="RELEASE", help="A number from `status`; by default, the last.")
    ] = None,
) -> None:
    """Make an earlier model the current one."""


@_job()
def clean(
    dry_run: Annotated[bool, _flag("--dry-run", "List what would go, and remove nothing.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many releases, and all that they need.")] = 3,
    hours: Annotated[float, typer.Option(min=0, max=1e6, help="Keep whatever is younger than this.")] = 48,
) -> None:
    """Remove old results from `output`."""


def main() -> None:
    app(prog_name="fieldwise")
