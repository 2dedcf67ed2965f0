"""The `cajax` command."""

import sys
import warnings

import typer

from cajax._checks import InputError, Note
from cajax._cli import experiment
from cajax._cli.plan import plan
from cajax._cli.reproduce import reproduce
from cajax._cli.simulate import simulate
from cajax._cli.solve import solve
from cajax._cli.sweep import sweep

app = typer.Typer(
    help="Cost-aware pure exploration in bandits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (solve, simulate, sweep, reproduce, plan):
    app.command()(command)
app.add_typer(experiment.app, name="experiment")


def main(arguments: list[str] | None = None) -> None:
    try:
        with warnings.catch_warnings(action="always", category=Note):
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            app(arguments, prog_name="cajax")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
