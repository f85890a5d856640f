"""Assertions about errors and notices, by their codes and fields instead of their text."""

from contextlib import contextmanager

import pytest

from voisin import InputError


def has_fields(diagnostic, **fields):
    """Test whether `diagnostic` has these field values. A tuple field equals a list."""

    def normalize(value):
        return list(value) if isinstance(value, tuple) else value

    return all(
        name in diagnostic.fields and normalize(diagnostic.fields[name]) == normalize(value)
        for name, value in fields.items()
    )


def assert_diagnostic(diagnostic, code, /, **fields):
    """Assert the code and some fields of a `Diagnostic`, an `InputError` or a `Notice`."""
    assert diagnostic is not None, f"expected {code}"
    assert diagnostic.code == code and has_fields(diagnostic, **fields), (diagnostic.code, diagnostic.fields)


@contextmanager
def raises_input_error(code, /, **fields):
    """Assert that the block raises an `InputError` with this code and these fields."""
    with pytest.raises(InputError) as exception_info:
        yield exception_info
    assert_diagnostic(exception_info.value, code, **fields)


def find_notices(notices, code, /, **fields):
    """Return the notices that have this code and these fields, including those that a fold's notice wraps."""
    matches = []
    for notice in notices:
        if notice.code == code and has_fields(notice, **fields):
            matches.append(notice)
        elif "notice" in notice.fields:
            matches += find_notices([notice.fields["notice"]], code, **fields)
    return matches


def assert_notice(notices, code, /, **fields):
    """Assert that one of `notices` has this code and these fields, and return it."""
    matches = find_notices(notices, code, **fields)
    assert matches, [(notice.code, notice.fields) for notice in notices]
    return matches[0]


def get_column_detail(notice, column_name=None):
    """Return the `Diagnostic` that a notice about columns has for `column_name`, or for its first column."""
    index = 0 if column_name is None else notice.fields["column_names"].index(column_name)
    return notice.fields["columns"].fields["items"][index].fields["detail"]
