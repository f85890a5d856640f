"""The message style of commands, which formats parameters as options."""

import re

from voisin.base.diagnostics import MessageStyle
from voisin.base.parameter_names import OPTION_NAMES

_SHELL_SPECIAL_CHARACTER = re.compile(r"[^\w,./=+-]")
# The values of these parameters are user text, so they always keep their quotes.
_TEXT_PARAMETERS = ("nominal", "numeric", "positive")


class CommandStyle(MessageStyle):
    """The formatting of messages for command-line users."""

    def format_parameter(self, name: str, value: str | None) -> str:
        """Format the parameter `name` as an option, followed by `value`, quoted if a shell requires it.

        >>> [COMMAND_STYLE.format_parameter(*pair) for pair in (("copies", "'apart'"), ("n_neighbors", None))]
        ['--copies apart', '--k']
        """
        option = "--" + OPTION_NAMES.get(name, name).replace("_", "-")
        if value is None or value == "True":
            return option
        unquoted_value = value.strip("'")
        if name in _TEXT_PARAMETERS or _SHELL_SPECIAL_CHARACTER.search(unquoted_value):
            return f"{option} {value}"
        return f"{option} {unquoted_value}"


COMMAND_STYLE = CommandStyle()
