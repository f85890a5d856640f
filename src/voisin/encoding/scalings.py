"""The valid values of `scale`. The commands' help imports this module, so it must load quickly."""

from voisin.base.errors import InputError

SCALINGS = ("std", "robust", "range")


def check_scale(scale: object) -> None:
    """Raise `InputError` unless `scale` is a boolean or one of `SCALINGS`."""
    if scale not in (True, False, *SCALINGS):
        raise InputError(
            "invalid_choice",
            "`{parameter}` must be one of {choices:list}, or be disabled, not {value!r}.",
            parameter="scale",
            choices=list(SCALINGS),
            value=scale,
        )
