"""Structured messages. An error, a notice or a warning has a code and fields, and is formatted last.

A template is a `str.format` string whose format specs may also be these:

====================  ==========================================================================
``{x:quoted}``        user text, truncated and quoted
``{x:list}``          the first 5 items, quoted, and the number of the others; ``list:12`` for 12
``{x:join}``          the same without quotes
``{x:count:row}``     "1 row" or "1,200 rows"; ``count:class/classes`` for an irregular plural
``{x:plural:is/are}`` the first word if the count is 1, else the second
``{x:percent}``       a fraction as a percentage
``{x:number}``        4 significant digits; ``number:6`` for 6
``{x:path}``          a file name, whose directories a style may omit
====================  ==========================================================================

`count` and `plural` take a number or a collection. A field or a list item may be another `Diagnostic`, and
a field that is None is empty, so that a message can have optional parts.

A template names a parameter as Python does, in backquotes: `target` or `nominal={name:quoted}`. The style
formats these references. It never sees the text of other fields, so user text is never rewritten.
"""

import re
from collections.abc import Iterator, Sized
from pathlib import Path
from string import Formatter
from typing import Any

from voisin.base.formatting import format_count, format_list, format_number, format_percent, quote_text

_PARAMETER_REFERENCE = re.compile(r"`([a-z]+(?:_[a-z]+)*|\{\w+\})(?:=([^`]+))?`")


class MessageStyle:
    """The formatting of messages for Python callers. The commands use a subclass."""

    def format_parameter(self, name: str, value: str | None) -> str:
        """Format a reference to the parameter `name`, with the Python literal `value` if there is one."""
        return f"`{name}`" if value is None else f"`{name}={value}`"


PYTHON_STYLE = MessageStyle()


class Diagnostic:
    """A message with a stable code and named fields.

    Parameters
    ----------
    code : str
        Identifies the condition, in snake case. Logic and tests use it in place of the text.
    template : str
        The message, with a replacement field for each of `fields`.
    **fields
        The values of the message. `file`, `line`, `row` (of a frame) and `column` give its location, and are
        formatted as a prefix unless they are None.

    Examples
    --------
    >>> str(Diagnostic("skipped_rows", "Skipped {rows:count:row}.", rows=1200, file="a.csv", line=3))
    'a.csv, line 3: Skipped 1,200 rows.'
    """

    def __init__(self, code: str, template: str, /, **fields: Any) -> None:
        self.code = code
        self.template = template
        self.fields = {
            name: list(value) if isinstance(value, Iterator) else value for name, value in fields.items()
        }

    def replace(self, **fields: object) -> "Diagnostic":
        """Return a copy with these fields added or replaced."""
        return Diagnostic(self.code, self.template, **self.fields | fields)

    def format(self, style: MessageStyle = PYTHON_STYLE, *, omit_directories: bool = False) -> str:
        """Return the text of the message. With `omit_directories`, files have only their base names."""
        return _MessageFormatter(style, omit_directories).format_diagnostic(self)

    def __str__(self) -> str:
        return self.format()

    def __repr__(self) -> str:
        return f"<Diagnostic {self.code}: {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diagnostic) and (self.code, str(self)) == (other.code, str(other))

    def __hash__(self) -> int:
        return hash((self.code, str(self)))


class _MessageFormatter(Formatter):
    def __init__(self, style: MessageStyle, omit_directories: bool) -> None:
        self._style = style
        self._omit_directories = omit_directories

    def format_diagnostic(self, diagnostic: Diagnostic) -> str:
        template, fields = diagnostic.template, diagnostic.fields
        parts = []
        start = 0
        for reference in _PARAMETER_REFERENCE.finditer(template):
            parts.append(self.vformat(template[start : reference.start()], (), fields))
            name = self.vformat(reference[1], (), fields)
            value = reference[2] and self.vformat(reference[2], (), fields)
            parts.append(self._style.format_parameter(name, value))
            start = reference.end()
        parts.append(self.vformat(template[start:], (), fields))
        location = self._format_location(diagnostic)
        message = "".join(parts)
        return f"{location}: {message}" if location else message

    def _format_location(self, diagnostic: Diagnostic) -> str:
        parts = []
        if file := diagnostic.fields.get("file"):
            parts.append(self.format_field(file, "path"))
        if line := diagnostic.fields.get("line"):
            parts.append(f"line {line}")
        if (row := diagnostic.fields.get("row")) is not None:
            parts.append(f"row {row}")
        if (column := diagnostic.fields.get("column")) is not None:
            parts.append(f"column {quote_text(column)}")
        return ", ".join(parts)

    def format_field(self, value: Any, format_spec: str) -> str:
        kind, _, argument = format_spec.partition(":")
        if kind == "quoted":
            return quote_text(value)
        if kind == "list":
            return format_list(value, int(argument or 5))
        if kind == "join":
            return format_list(value, int(argument or 5), lambda item: self.format_field(item, ""))
        if kind in ("count", "plural"):
            count = len(value) if isinstance(value, Sized) else value
            words = argument.split("/")
            return format_count(count, *words) if kind == "count" else words[int(count != 1)]
        if kind == "percent":
            return format_percent(value)
        if kind == "number":
            return format_number(value, int(argument or 4))
        if kind == "path":
            return (self._omit_directories and Path(value).name) or str(value)
        if isinstance(value, Diagnostic):
            return self.format_diagnostic(value)
        return "" if value is None else format(value, format_spec)
