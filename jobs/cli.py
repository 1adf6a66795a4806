"""The commands and their arguments."""

from typing import Annotated

import typer

from jobs.console import execute

app = typer.Typer(
    help="From a click log with hundreds of numeric fields to an audited ranking model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TABLE = "A Delta table, or Parquet, CSV or JSON Lines files."
VIEWS = "z, input, bucket, missing, id or embedding; may be repeated. By default, z and id."

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="The YAML config.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="a.b=value", help="Override a config key.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Shards = Annotated[str | None, typer.Option(metavar="PATH", help="Use these shards; needs no source and no Java.")]
Bundle = Annotated[str | None, typer.Option(metavar="PATH", help="Use this bundle, not the published one.")]
Input = Annotated[str, typer.Option(metavar="PATH", help=TABLE)]
Output = Annotated[str, typer.Option(metavar="PATH", help="The Delta table to write.")]


@app.command()
def run(config: Config, shards: Shards = None, overrides: Overrides = None, json: Json = False) -> None:
    """Run every stage, and publish the model if it passes the audit."""
    execute("run", config, overrides, json, shards=shards)


@app.command()
def stats(config: Config, overrides: Overrides = None, json: Json = False) -> None:
    """Fit statistics on the train rows."""
    execute("stats", config, overrides, json)


@app.command()
def shards(config: Config, overrides: Overrides = None, json: Json = False) -> None:
    """Write shuffled, packed rows for training."""
    execute("shards", config, overrides, json)


@app.command()
def train(config: Config, shards: Shards = None, overrides: Overrides = None, json: Json = False) -> None:
    """Train a model, and report its metrics."""
    execute("train", config, overrides, json, shards=shards)


@app.command()
def export(config: Config, shards: Shards = None, overrides: Overrides = None, json: Json = False) -> None:
    """Write the model as a self-contained bundle, without publishing it."""
    execute("export", config, overrides, json, shards=shards)


@app.command()
def compare(
    config: Config,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and train nothing.")] = False,
    shards: Shards = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Tune and rank encoders on your data, and recommend one."""
    execute("compare", config, overrides, json, dry_run=dry_run, shards=shards)


@app.command()
def audit(
    config: Config,
    serving_log: Annotated[str | None, typer.Option(metavar="PATH", help=f"What a service logged. {TABLE}")] = None,
    bundle: Bundle = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Check a bundle against its training, or a service's log against the bundle and the source."""
    execute("audit", config, overrides, json, bundle=bundle, serving_log=serving_log)


@app.command()
def drift(
    config: Config,
    input: Annotated[str | None, typer.Option(metavar="PATH", help=f"{TABLE} By default, the source.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows from this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only rows before this time.")] = None,
    bundle: Bundle = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Compare a table with the rows that the model was trained on."""
    execute("drift", config, overrides, json, input=input, since=since, until=until, bundle=bundle)


@app.command()
def score(
    config: Config, input: Input, output: Output, bundle: Bundle = None, overrides: Overrides = None, json: Json = False
) -> None:
    """Score a table on Spark."""
    execute("score", config, overrides, json, input=input, output=output, bundle=bundle)


@app.command()
def transform(
    config: Config,
    input: Input,
    output: Output,
    views: Annotated[list[str] | None, typer.Option("--as", metavar="VIEW", help=VIEWS)] = None,
    bundle: Bundle = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Write a table's z-scores, bucket ids or embeddings, for another model to use."""
    execute("transform", config, overrides, json, input=input, output=output, views=views or (), bundle=bundle)


def main() -> None:
    app(prog_name="fieldwise")
