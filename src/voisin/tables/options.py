"""The options that control how a file is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields

from voisin.base.errors import InputError
from voisin.base.validation import check_choice

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
DECIMAL_MARK_NAMES = ("point", "comma")
DATE_ORDERS = ("day-first", "month-first")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Validated read options. Each field corresponds to the command option of the same name."""

    target: str | None = None
    ignore: Sequence[str] = ()
    nominal: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ordinal: Mapping[str, Sequence[object]] | None = None
    group: str | None = None
    group_prefix: str | None = None
    time: str | None = None
    missing: Sequence[str] | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    no_header: bool = False
    header_line: int | None = None
    sheet: str | int | None = None
    sample_sheet: str | int | None = None
    jobs: int | None = None
    is_scaling_robust: bool = False
    """Whether the model uses robust scaling, so that no notice recommends it. This is not a user option."""

    @property
    def group_column(self) -> str | None:
        """The name of the column that defines the groups, from `group` or `group_prefix`."""
        return self.group if self.group_prefix is None else self.group_prefix

    def get_changed_options(self) -> dict[str, object]:
        """Return the options that can affect a result and differ from their defaults."""
        return {
            option.name: getattr(self, option.name)
            for option in fields(self)
            if getattr(self, option.name) != option.default
            and option.name not in ("jobs", "is_scaling_robust")
        }

    def __post_init__(self) -> None:
        for name in ("ignore", "nominal", "numeric", "missing"):
            if (value := getattr(self, name)) is not None:
                items = [value] if isinstance(value, str | int | float) else value
                object.__setattr__(self, name, tuple(str(item) for item in items))
        check_ordinal(self.ordinal)
        if self.group is not None and self.group_prefix is not None:
            raise InputError(
                "conflicting_group_options",
                "`group` and `group_prefix` both define the groups. Specify only one of them.",
            )
        if self.separator is not None and self.separator not in SEPARATORS.values():
            check_choice("separator", self.separator, SEPARATORS)
            object.__setattr__(self, "separator", SEPARATORS[self.separator])
        if self.decimal is not None:
            check_choice("decimal", self.decimal, DECIMAL_MARK_NAMES)
        if self.date_order is not None:
            check_choice("date_order", self.date_order, DATE_ORDERS)
        if self.no_header and self.header_line is not None:
            raise InputError(
                "conflicting_header_options",
                "`no_header=True` and `header_line` are mutually exclusive. Specify only one of them.",
            )
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                "unknown_encoding",
                "`encoding` is {encoding:quoted}, which is not a known text encoding. Try cp1252, latin-1 or "
                "utf-16.",
                encoding=self.encoding,
            ) from None


def check_ordinal(ordinal: object) -> None:
    """Raise an `InputError` unless `ordinal` is None or a mapping to ordered collections of levels."""
    if ordinal is None:
        return
    if not isinstance(ordinal, Mapping) or any(
        isinstance(levels, str | set) or not isinstance(levels, Collection) for levels in ordinal.values()
    ):
        raise InputError(
            "invalid_ordinal_mapping",
            "`ordinal` must map column names to lists of levels, as in {{'size': ['small', 'large']}}.",
        )
