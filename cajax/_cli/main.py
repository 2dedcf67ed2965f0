"""The `cajax` command. It imports the module of the one subcommand that is called, and `--help` imports none."""

import functools
import gc
import importlib
import io
import sys
import warnings
from typing import Annotated

import typer

from cajax._errors import InputError, Note
from cajax._version import __version__

# Each is a function, or a group of them, in the module of the same name.
COMMANDS = {
    "solve": "Find the allocation that gathers evidence fastest for the money.",
    "simulate": "Run sampling rules many times, and show what each spends to reach an answer.",
    "sweep": "Run a grid of simulations, and compare each rule with the first.",
    "reproduce": "Draw a figure or a result of the paper, and put our numbers beside its own.",
    "plan": "Say how to split the money, and what a decision will cost.",
    "experiment": "Run a real experiment, kept in one SQLite file.",
}
OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # at Python's own rate, collecting is a third of the time to import JAX


def main() -> None:
    """The whole life of the process."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()  # spares the collection at exit


def run(arguments: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the console's code page may lack a name's letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    say_once = functools.cache(lambda text: print(f"Note: {text}", file=sys.stderr))
    try:
        with warnings.catch_warnings(action="always", category=Note):
            warnings.showwarning = lambda message, *_, **__: say_once(str(message))
            _app(next((word for word in arguments if word in COMMANDS), None))(arguments, prog_name="cajax")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"cajax {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Those that come before any command."""


def _app(called: str | None) -> typer.Typer:
    app = typer.Typer(
        help="Cost-aware pure exploration in bandits.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name, purpose in COMMANDS.items():
        command = getattr(importlib.import_module(f"cajax._cli.{name}"), name) if name == called else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=purpose)
        else:
            app.command(name, help=purpose)(command)
    return app
