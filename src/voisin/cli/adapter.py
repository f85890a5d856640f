"""The adapter from a function to a Typer command: option groups, `--quiet`, notices and errors."""

import dataclasses
import errno
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from inspect import Parameter, Signature, signature
from typing import Any, NoReturn, TextIO

from typer import Exit

from voisin.base.errors import InputError
from voisin.base.formatting import escape_control_characters
from voisin.base.notices import Notice
from voisin.base.progress import enable_progress
from voisin.cli.message_style import COMMAND_STYLE
from voisin.cli.options.common import Quiet

BAD_INPUT_EXIT_CODE = 2

# The messages of Python, Arrow and the dynamic loader when there is no memory for a thread or a library.
_NO_MEMORY_PHRASES = ("can't start new thread", "Failed to launch worker thread", "failed to map segment")


def adapt_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` as a Typer command that has `--quiet` and prints notices and errors to stderr.

    A parameter whose type is a dataclass is an option group: it expands to one option per field.
    """
    group_types: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            parameters += signature(group_types[name]).parameters.values()
        else:
            parameters.append(parameter)
    parameters.append(Parameter("quiet", Parameter.KEYWORD_ONLY, default=False, annotation=Quiet))

    def run_command(quiet: bool, **arguments: object) -> None:
        notice_context = _suppress_notices() if quiet else _show_notices()
        with _handle_errors(), _escape_terminal_output(), notice_context:
            option_groups = {}
            for name, group_type in group_types.items():
                options = {field.name: arguments.pop(field.name) for field in dataclasses.fields(group_type)}
                option_groups[name] = group_type(**options)
            function(**arguments, **option_groups)
            sys.stdout.flush()

    run_command.__name__ = function.__name__
    run_command.__doc__ = function.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    keyword_parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = Signature(keyword_parameters)  # type: ignore[attr-defined]
    return run_command


class _EscapingStream:
    """A text stream wrapper that escapes all control characters except newline and tab."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(escape_control_characters(text, allowed="\n\t"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _escape_terminal_output() -> AbstractContextManager[object]:
    """Escape control characters if stdout is a terminal, since output may contain user text or file names."""
    return redirect_stdout(_EscapingStream(sys.stdout)) if sys.stdout.isatty() else nullcontext()


@contextmanager
def _suppress_notices() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=Notice):
        yield


@contextmanager
def _show_notices() -> Iterator[None]:
    """Print notices and other warnings to stderr, and enable progress bars."""
    with warnings.catch_warnings(action="default", category=Notice), enable_progress():
        warnings.showwarning = _print_warning
        yield


def _print_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
    """Print `message` as a notice. This replaces `warnings.showwarning`."""
    text = message.diagnostic.format(COMMAND_STYLE) if isinstance(message, Notice) else message
    _print_message(f"notice: {text}")


@contextmanager
def _handle_errors() -> Iterator[None]:
    """Convert interrupts and input, memory and OS errors to exit codes. Other exceptions propagate."""
    try:
        yield
    except BrokenPipeError:
        _discard_buffered_output()
        raise Exit(0) from None
    except KeyboardInterrupt:
        raise Exit(128 + signal.SIGINT) from None
    except Exception as error:
        memory_error = _find_memory_error(error)
        if memory_error is not None:
            last_line = str(memory_error).strip().rpartition("\n")[2]
            detail = last_line.rstrip(".") or type(memory_error).__name__
            _exit_with_error(
                f"There is not enough memory ({detail}). Use fewer rows, columns or --jobs, or a machine "
                "with more memory."
            )
        if isinstance(error, InputError):
            _exit_with_error(error.diagnostic.format(COMMAND_STYLE))
        if not isinstance(error, OSError):
            raise
        if error.filename is None:
            _discard_buffered_output()
        if error.filename:
            _exit_with_error(f"{error.filename}: {error.strerror}.")
        _exit_with_error(f"{error.strerror or error}.")


def _find_memory_error(error: BaseException | None) -> BaseException | None:
    """Return the first out-of-memory error in the exception chain of `error`, since libraries wrap errors."""
    if (
        error is None
        or isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(phrase in str(error) for phrase in _NO_MEMORY_PHRASES)
    ):
        return error
    return _find_memory_error(error.__cause__ or error.__context__)


def _exit_with_error(message: str) -> NoReturn:
    _print_message(f"error: {message}")
    raise Exit(BAD_INPUT_EXIT_CODE)


def _print_message(message: str) -> None:
    print(escape_control_characters(message, allowed="\n"), file=sys.stderr)


def _discard_buffered_output() -> None:
    """Redirect stdout to the null device, so that Python's flush at exit does not print a traceback."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
