"""The `voisin` command. Each subcommand imports its heavy libraries only when it runs."""

import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from voisin.base.version import VERSION
from voisin.cli.adapter import adapt_command
from voisin.cli.typer_internals import PlainHelpGroup, SingleValueCommand
from voisin.jit.deferral import mark_process_short_lived

_COMMANDS = (
    "knn",
    "fit",
    "predict",
    "evaluate",
    "compare",
    "explain",
    "audit",
    "impute",
    "rank",
    "study",
    "inspect",
    "compile",
)


def build_app(names: Sequence[str] = _COMMANDS) -> typer.Typer:
    """Build the application. Each of `names` is both a module in `commands` and a function in it."""
    app = typer.Typer(
        cls=PlainHelpGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_declare_global_options)
    for name in names:
        function = getattr(import_module(f"voisin.cli.commands.{name}"), name)
        app.command(cls=SingleValueCommand)(adapt_command(function))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"voisin {VERSION}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Classify the rows of a table by their nearest neighbours (k-NN) or nearest prototypes (LVQ)."""


def _handle_sighup(signal_number: int, _frame: object) -> None:
    """Raise `KeyboardInterrupt` for the first SIGHUP, and ignore any later ones."""
    # A closing terminal and its shell may each send SIGHUP, and the second would interrupt the cleanup.
    signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    # SIGTERM unwinds the stack as Ctrl-C does, so that temporary output files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # So does SIGHUP, unless it is ignored, as under nohup.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _handle_sighup)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Start-up allocates many objects that live until exit, so garbage collection would only cost time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    mark_process_short_lived()
    # Only the requested command is built, because declaring the options of the others slows start-up.
    requested_commands = [name for name in sys.argv[1:2] if name in _COMMANDS]
    app = build_app(requested_commands or _COMMANDS)
    # A glob pattern names one table, so it must stay one argument. On Windows, Typer would expand it.
    app(prog_name="voisin", windows_expand_args=False)
