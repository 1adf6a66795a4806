"""The options that several commands share, and the decorator that gives them to a job."""

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from jobs import run_command
from jobs.cli.console import execute
from jobs.command_names import Command

TABLE_HELP = "A Delta table, or Parquet, CSV or JSON Lines files."


def flag(name: str, help: str) -> Any:
    """Declare an option that takes no value, and has no `--no-...` form."""
    return typer.Option(name, help=help)


Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="a.b=value", help="Override a config key.")]
Json = Annotated[bool, flag("--json", "Print the result as one JSON object.")]
Result = Annotated[str | None, typer.Option(metavar="PATH", help="Also write that object, with `exit_code`, here.")]
ShardsOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="Use these shards; needs no source and no Java.")
]
BundleOption = Annotated[str | None, typer.Option(metavar="PATH", help="Use this bundle, not the published one.")]
Input = Annotated[str, typer.Option(metavar="PATH", help=TABLE_HELP)]
Output = Annotated[str, typer.Option(metavar="PATH", help="The Delta table to write.")]


def _job_options(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="The YAML config.")],
    overrides: Overrides = None,
    json: Json = False,
    result: Result = None,
) -> None:
    """Declares what every job takes."""


def _window_options(
    date: Annotated[str | None, typer.Option(metavar="DAY", help="The day of the run; by default, today.")] = None,
    cold_start: Annotated[bool, flag("--cold-start", "Start from new weights and statistics.")] = False,
    refresh_statistics: Annotated[
        bool, flag("--refresh-statistics", "Keep the weights, but fit statistics anew.")
    ] = False,
) -> None:
    """Declares what a job that follows the config's `window` takes."""


def job(app: typer.Typer, dated: bool = False) -> Callable[[Callable[..., None]], None]:
    """Add a job to `app`.

    The decorated function has no body. It only declares the job's name, its help and its own options, which are
    passed to the `run` of the module of that name in `jobs/commands/`. A `dated` job takes the window's options too.
    """

    def register(declaration: Callable[..., None]) -> None:
        command = Command(declaration.__name__)

        def handle(config: str, overrides: list[str] | None, json: bool, result: str | None, **arguments: Any) -> None:
            # The command has this process to itself. A user's own encoder or backbone may lie in the working directory.
            sys.path.append(os.getcwd())
            execute(command, partial(run_command, command.value, config, overrides or (), **arguments), json, result)

        declarations: list[Callable[..., None]] = [declaration]
        if dated:
            declarations.append(_window_options)
        declarations.append(_job_options)
        _copy_parameters(declarations, handle)
        app.command(command.value, help=declaration.__doc__)(handle)

    return register


def _copy_parameters(declarations: list[Callable[..., None]], handler: Callable[..., None]) -> None:
    """Give `handler` the parameters of all the declarations, because Typer reads options from a signature."""
    parameters = []
    for declaration in declarations:
        for parameter in inspect.signature(declaration).parameters.values():
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
