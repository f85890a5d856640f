"""Progress bars and the compilation message on stderr. Both are disabled outside `enable_progress`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

ProgressCallback = Callable[[float], None]

# A task that finishes within this delay shows no bar, and so avoids the import of Rich.
_DISPLAY_DELAY_SECONDS = 0.3

_is_bar_enabled: ContextVar[bool] = ContextVar("is_bar_enabled", default=False)
_pending_messages: list[str] = []


@contextmanager
def enable_progress() -> Iterator[None]:
    """Enable the compilation message within the block, and progress bars too if stderr is a terminal."""
    token = _is_bar_enabled.set(sys.stderr.isatty())
    _pending_messages[:] = ["voisin: compiling for this processor; later runs start at once."]
    try:
        yield
    finally:
        _is_bar_enabled.reset(token)
        _pending_messages.clear()


def report_compilation() -> None:
    """Print the compilation message, at most once per `enable_progress` block."""
    if _pending_messages:
        print(_pending_messages.pop(), file=sys.stderr, flush=True)


@contextmanager
def track_progress(description: str, total: float | None) -> Iterator[ProgressCallback]:
    """Yield a callback that advances a progress bar. Only the outermost bar of the main thread is shown."""
    if not _is_bar_enabled.get():
        yield lambda increment: None
        return
    start_time = time.monotonic()
    completed_units = 0.0
    update_bar: ProgressCallback | None = None
    with ExitStack() as stack:
        token = _is_bar_enabled.set(False)
        stack.callback(_is_bar_enabled.reset, token)

        def advance_progress(increment: float) -> None:
            nonlocal completed_units, update_bar
            completed_units += increment
            if update_bar is None and time.monotonic() - start_time > _DISPLAY_DELAY_SECONDS:
                update_bar = stack.enter_context(_show_progress_bar(description, total))
            if update_bar is not None:
                update_bar(completed_units)

        yield advance_progress


@contextmanager
def _show_progress_bar(description: str, total: float | None) -> Iterator[ProgressCallback]:
    """Show a transient progress bar, and yield a callback that sets its number of completed units."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label_column = TextColumn("{task.description}", markup=False)
    count_column = TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}")
    columns = (label_column, BarColumn(), count_column, TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task(description, total=total)
        yield lambda completed_units: bar.update(task_id, completed=completed_units)
