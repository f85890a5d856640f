"""Notices report what was inferred or omitted. They are warnings in Python, and stderr lines in commands."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from voisin.base.diagnostics import Diagnostic

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1]) + os.sep


class _Collector(NamedTuple):
    notices: list[Diagnostic]
    propagates: bool


# The active `collect_notices` blocks, from the outermost to the innermost.
_collectors: ContextVar[tuple[_Collector, ...]] = ContextVar("collectors", default=())


class Notice(UserWarning):
    """The warning for something that Voisin inferred or omitted, which the user may want to check.

    Attributes
    ----------
    code : str
        Identifies the condition, whatever the wording of the message.
    fields : dict
        The values in the message, by name.

    See Also
    --------
    InputError : The exception for invalid input.

    Examples
    --------
    >>> import warnings
    >>> from voisin import KNNClassifier, Notice
    >>> with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
    ...     model = KNNClassifier(1).fit([[0], [1], [2]], ["a", "b", None])
    >>> caught[0].message.code
    'unlabeled_rows_dropped'
    """

    def __init__(self, diagnostic: Diagnostic | str) -> None:
        # `warnings.warn(text, Notice)` passes a string, as when a library issues a caught warning again.
        if isinstance(diagnostic, str):
            diagnostic = Diagnostic("external", "{text}", text=diagnostic)
        self.diagnostic = diagnostic
        super().__init__(str(diagnostic))

    @property
    def code(self) -> str:
        return self.diagnostic.code

    @property
    def fields(self) -> dict[str, Any]:
        return self.diagnostic.fields


def notify(code: str, template: str, /, **fields: object) -> None:
    """Issue a notice. The arguments are those of `Diagnostic`."""
    emit_notice(Diagnostic(code, template, **fields))


def emit_notice(notice: Diagnostic) -> None:
    """Pass `notice` to the active collectors, and issue it as a warning unless one of them withholds it."""
    for collector in reversed(_collectors.get()):
        collector.notices.append(notice)
        if not collector.propagates:
            return
    warn(Notice(notice))


def warn(warning: Warning) -> None:
    """Issue `warning`, attributed to the line of user code that called Voisin."""
    files = [frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())]
    outermost_depth = max(depth for depth, file in enumerate(files) if file.startswith(_PACKAGE_DIRECTORY))
    warnings.warn(warning, stacklevel=outermost_depth + 2)


@contextmanager
def collect_notices(*, propagate: bool = False) -> Iterator[list[Diagnostic]]:
    """Collect this thread's notices in a list. They are also issued as usual only if `propagate` is set."""
    collector = _Collector([], propagate)
    token = _collectors.set((*_collectors.get(), collector))
    try:
        yield collector.notices
    finally:
        _collectors.reset(token)
