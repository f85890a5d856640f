"""All extensions of Typer's parser and help. pyproject.toml limits Typer to the tested versions."""

from collections.abc import Collection
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, get_type_hints

from typer.core import TyperCommand, TyperGroup, TyperOption

if TYPE_CHECKING:
    from typer._click.core import Context, Parameter


def _keep_value(_: "Context", value: object) -> object:
    return value


def _convert_to_path(_: "Context", value: str) -> Path:
    return Path(value)


_CONVERTERS = {
    **dict.fromkeys([str, str | None, list[str], list[str] | None], _keep_value),
    **dict.fromkeys([Path, Path | None], _convert_to_path),
}


class PlainHelpMixin:
    """A mixin that omits the metavar of flags from the help, since they take no value."""

    def get_params(self, ctx: "Context") -> list["Parameter"]:
        """Return the parameters, with an empty metavar for each flag. Typer's default is `<bool>`."""
        parameters: list[Parameter] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
            if parameter.name == "help":
                # Typer would import Pydantic to validate a default of None.
                parameter.default = False
        return parameters


class PlainHelpGroup(PlainHelpMixin, TyperGroup):
    """A command group whose help shows flags without a metavar."""


class SingleValueCommand(PlainHelpMixin, TyperCommand):
    """A command that rejects several values for a single-value option, where Typer would use the last."""

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        """Parse `args` with every option repeatable to detect conflicts, then parse them normally."""
        single_value_options = [
            copy(option) for option in self.params if isinstance(option, TyperOption) and not option.multiple
        ]
        parser = self.make_parser(ctx)
        for option in single_value_options:
            option.multiple = True
            option.add_to_parser(parser, ctx)
        values_by_name = parser.parse_args(list(args))[0]
        for option in single_value_options:
            if len(set(values_by_name.get(option.name or "", ()))) > 1:
                names = " and ".join(option.opts + option.secondary_opts)
                problem = "are mutually exclusive" if option.is_flag else "takes one value, but got several"
                ctx.fail(f"{names} {problem}. Pass only one of them.")
        self._bypass_validation(values_by_name.keys())
        return super().parse_args(ctx, args)

    def _bypass_validation(self, passed_names: Collection[str]) -> None:
        """Convert defaults, text and paths directly. Typer would import Pydantic, a fifth of a small job."""
        annotations = get_type_hints(self.callback)
        for option in self.params:
            converter = None
            if option.name in passed_names:
                converter = _CONVERTERS.get(annotations[option.name or ""])
            elif not option.required:
                converter = _keep_value
            if converter is not None:
                option.process_value = converter  # type: ignore[assignment, method-assign]
