"""The commands, with their help and their own options. What each one does is in `jobs/commands/`.

A function under `@job` has no body: the decorator passes its options to `run` in `jobs/commands/<name>.py`,
through `jobs.run_command`.
"""

from typing import Annotated

import typer

from jobs.cli.console import execute
from jobs.cli.options import TABLE_HELP, BundleOption, Input, Json, Output, Overrides, Result, ShardsOption, flag, job
from jobs.command_names import Command

app = typer.Typer(
    help="From a click log with hundreds of numeric fields to an audited ranking model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

VIEWS_HELP = "z, input, bucket, missing, id or embedding; may be repeated. By default, z and id."


@app.command()
def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help=TABLE_HELP)],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The label's name, or its place from 0.")],
    out: Annotated[str, typer.Option(metavar="CONFIG", help="The config to write.")] = "fieldwise.yaml",
    json: Json = False,
    result: Result = None,
) -> None:
    """Look at the data, and write a config that runs as it is."""
    execute(Command.INIT, lambda: Command.INIT.load().run(data, label, out), json, result)


@app.command()
def doctor(
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="Exit 2 unless this one can run.")] = None,
    fetch: Annotated[bool, flag("--fetch", "Download any missing jars.")] = False,
    overrides: Overrides = None,
    json: Json = False,
    result: Result = None,
) -> None:
    """Check Java, Spark, Delta, the GPU and Horovod, and say how to mend each."""
    execute(Command.DOCTOR, lambda: Command.DOCTOR.load().run(config, overrides, fetch), json, result)


@job(app, dated=True)
def run(
    shards: ShardsOption = None,
    accept_drift: Annotated[bool, flag("--accept-drift", "Go on although fields or labels moved.")] = False,
    no_publish: Annotated[bool, flag("--no-publish", "Apply the gates, but leave the current model.")] = False,
) -> None:
    """Run every stage, and publish the model if it passes the gates."""


@job(app)
def promote(
    bundle: Annotated[str, typer.Option(metavar="PATH", help="A bundle from `run --no-publish` or `export`.")],
    force: Annotated[bool, flag("--force", "Pass over every gate but parity. The release records it.")] = False,
) -> None:
    """Publish a bundle if it passes the gates."""


@job(app, dated=True)
def stats() -> None:
    """Fit statistics on the train rows."""


@job(app, dated=True)
def shards() -> None:
    """Write shuffled, packed rows for training."""


@job(app, dated=True)
def train(shards: ShardsOption = None) -> None:
    """Train a model, and report its metrics."""


@job(app, dated=True)
def export(shards: ShardsOption = None) -> None:
    """Write the model as a self-contained bundle, without publishing it."""


@job(app, dated=True)
def compare(
    dry_run: Annotated[bool, flag("--dry-run", "List the runs, and train nothing.")] = False,
    shards: ShardsOption = None,
) -> None:
    """Tune and rank encoders on your data, and recommend one."""


@job(app)
def audit(
    serving_log: Annotated[
        str | None, typer.Option(metavar="PATH", help=f"What a service logged. {TABLE_HELP}")
    ] = None,
    bundle: BundleOption = None,
) -> None:
    """Check a bundle against its training, or a service's log against the bundle and the source."""


@job(app)
def drift(
    input: Annotated[str | None, typer.Option(metavar="PATH", help=f"{TABLE_HELP} By default, the source.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows from this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows before this time.")] = None,
    bundle: BundleOption = None,
) -> None:
    """Compare a table with the rows that the model was trained on."""


@job(app)
def score(input: Input, output: Output, bundle: BundleOption = None) -> None:
    """Score a table on Spark."""


@job(app)
def transform(
    input: Input,
    output: Output,
    views: Annotated[list[str] | None, typer.Option("--as", metavar="VIEW", help=VIEWS_HELP)] = None,
    bundle: BundleOption = None,
) -> None:
    """Write a table's z-scores, bucket ids or embeddings, for another model to use."""


@job(app)
def status() -> None:
    """Show the current model and the earlier ones."""


@job(app)
def rollback(
    to: Annotated[
        int | None, typer.Option(metavar="RELEASE", help="A number from `status`; by default, the last.")
    ] = None,
) -> None:
    """Make an earlier model the current one."""


@job(app)
def clean(
    dry_run: Annotated[bool, flag("--dry-run", "List what would go, and remove nothing.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many releases, and all that they need.")] = 3,
    hours: Annotated[float, typer.Option(min=0, max=1e6, help="Keep whatever is younger than this.")] = 48,
) -> None:
    """Remove old results from `output`."""


def main() -> None:
    """Run the `fieldwise` command."""
    app(prog_name="fieldwise")
