"""The schema of a table: the name, kind and role of each column, and its format in the training file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from voisin.base.json_values import State

Kind = Literal["numeric", "nominal", "ordinal", "time", "text"]
Role = Literal["feature", "class", "meta", "weight", "ignored"]


class Column(NamedTuple):
    """The name, kind and role of a column. A time column holds seconds since 1970, in UTC."""

    name: str
    kind: Kind
    role: Role = "feature"


class ColumnFormat(NamedTuple):
    """The text format of a training column, as far as it affects the parsing of a sample.

    The field names are keys in model files.
    """

    convention: int | None = None
    """The interpretation of ambiguous values: an index into `DECIMAL_MARK_NAMES` or `DATE_ORDERS`."""
    marks: str = ""
    """The characters of ".," that occur in the numbers."""
    unit: str = ""
    """The percent sign, currency symbol or unit that is attached to the numbers."""
    seconds: bool = False
    """Whether the times are plain numbers of seconds."""
    empty: bool = False
    """Whether all values are missing. The kind is then unknown, and a sample may hold any values."""
    levels: tuple[str, ...] = ()
    """The missing-value markers that the header declares as levels."""
    order: tuple[str, ...] = ()
    """The levels of an ordinal column, lowest first. The column's values are indices into them."""
    date_pattern: str = ""
    """The date pattern that an ARFF header declares."""
    keeps_quotes: bool = False
    """Whether some levels are in single quotes, so that a sample's quotes are not removed."""
    numbered: tuple[str, ...] = ()
    """The class labels of a target that holds a few distinct integers. They are not saved."""


_DEFAULT_FORMAT = ColumnFormat()


@dataclass(frozen=True)
class Schema:
    """The name, kind and role of each column of a table.

    `read_table` returns a schema as `Table.schema`. Pass it back as `read_table(path, schema=...)` to read a
    sample with the same kinds and formats. Two schemas are equal if their `columns` are equal.

    Attributes
    ----------
    columns : tuple of Column, of length n_columns
        All columns, in file order. Each is a named tuple of `name`, `kind` ("numeric", "nominal", "ordinal",
        "time" or "text") and `role` ("feature", "class", "meta", "weight" or "ignored").
    features : tuple of Column, of length n_features
        The columns whose role is "feature", in the order of `Table.X`.
    numeric : tuple of Column, of length n_numeric_features
        The numeric, ordinal and time features, in the order of `Table.numbers`.
    nominal : tuple of Column, of length n_nominal_features
        The nominal features, in the order of `Table.codes`.
    target : Column or None
        The column whose role is "class", which may be a regression target.
    missing : tuple of str or None
        The missing-value markers, or None for the defaults.
    formats : mapping of str to ColumnFormat
        The text formats of the training columns, such as decimal marks and ordinal levels, by column name.
        A column that has the default format may be absent.

    See Also
    --------
    read_table : Read a file into a `Table`.
    Table : The parsed rows that a schema describes.
    """

    columns: tuple[Column, ...]
    missing: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """The columns whose role is "feature"."""
        return tuple([column for column in self.columns if column.role == "feature"])

    @cached_property
    def numeric(self) -> tuple[Column, ...]:
        """The numeric, ordinal and time features, in the order of `Table.numbers`."""
        return (
            tuple([column for column in self.features if column.kind != "nominal"])
            if self.nominal
            else self.features
        )

    @cached_property
    def nominal(self) -> tuple[Column, ...]:
        """The nominal features, in the order of `Table.codes`."""
        return tuple([column for column in self.features if column.kind == "nominal"])

    @cached_property
    def has_plain_numbers(self) -> bool:
        """Whether `numeric` contains no time or ordinal column."""
        return {column.kind for column in self.numeric} <= {"numeric"}

    @cached_property
    def target(self) -> Column | None:
        """The target column, or None if there is none."""
        return next((column for column in reversed(self.columns) if column.role == "class"), None)

    def get_format(self, name: str) -> ColumnFormat:
        """Return the format of the column `name`, or the default format if none is recorded."""
        return self.formats.get(name, _DEFAULT_FORMAT)

    def select_features(self, names: Iterable[str]) -> "Schema":
        """Return a copy in which each feature that is not in `names` has the role "ignored"."""
        selected_names = set(names)
        columns = []
        for column in self.columns:
            is_excluded = column.role == "feature" and column.name not in selected_names
            columns.append(column._replace(role="ignored") if is_excluded else column)
        return replace(self, columns=tuple(columns))

    def to_state(self) -> State:
        """Serialize the schema for a model file."""
        return {
            "columns": [column._asdict() for column in self.columns],
            "missing": self.missing,
            "formats": {
                name: column_format._replace(numbered=())._asdict()
                for name, column_format in self.formats.items()
            },
        }

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        """Restore a schema from the result of `to_state`."""
        formats = {
            name: ColumnFormat(**_convert_lists_to_tuples(format_state))
            for name, format_state in state["formats"].items()
        }
        missing_markers = None if state["missing"] is None else tuple(state["missing"])
        return cls(tuple(Column(**column) for column in state["columns"]), missing_markers, formats)


def get_ordinal_levels(schema: Schema) -> dict[str, list[str]]:
    """Return the levels of each ordinal feature, lowest first, by feature name."""
    return {
        column.name: list(schema.get_format(column.name).order)
        for column in schema.numeric
        if column.kind == "ordinal"
    }


def _convert_lists_to_tuples(state: State) -> State:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in state.items()}
