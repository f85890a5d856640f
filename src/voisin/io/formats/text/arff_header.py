"""Parser for the header of an ARFF file, in the Weka or the KEEL dialect."""

import re
from typing import NamedTuple

from voisin.base.errors import InputError
from voisin.io.formats.stream import LineReader
from voisin.tables import limits
from voisin.tables.names import ColumnNames
from voisin.tables.raw_table import HeaderField
from voisin.tables.schema import Kind
from voisin.tables.text import normalize_text

_QUOTED_PATTERN = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_TOKEN_PATTERN = re.compile(rf"{_QUOTED_PATTERN}|[{{}}]|%.*|[^\s,{{}}%]++")
_ATTRIBUTE_PATTERN = re.compile(rf"@attribute\s+({_QUOTED_PATTERN}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_KEEL_RANGE_PATTERN = re.compile(r"(?i)(real|integer|numeric)\s*\[.*\]")
_KEEL_ROLE_PATTERN = re.compile(r"(?i)@(input|output)s?(?:\s+(.*))?")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_KIND_BY_TYPE: dict[str, Kind] = {
    **dict.fromkeys(("numeric", "real", "integer"), "numeric"),
    "string": "text",
    "date": "time",
}


class _Declaration(NamedTuple):
    """An @attribute, @inputs or @outputs line."""

    line_number: int
    text: str


def read_arff_header(reader: LineReader) -> tuple[list[HeaderField], bool]:
    """Return the header fields, and whether the dialect is KEEL. The data rows remain in `reader`."""
    role_matches = []
    attributes = []
    is_keel = False
    for declaration in _read_declarations(reader):
        role_match = _KEEL_ROLE_PATTERN.fullmatch(declaration.text)
        if role_match:
            role_matches.append(role_match)
        else:
            attributes.append(declaration)
        if role_match or _KEEL_RANGE_PATTERN.search(declaration.text):
            is_keel = True
    fields = [_parse_attribute(attribute, is_keel, reader.file) for attribute in attributes]
    return _assign_keel_roles(fields, role_matches, reader.file), is_keel


def _assign_keel_roles(
    fields: list[HeaderField], role_matches: list[re.Match[str]], file: str
) -> list[HeaderField]:
    """Return `fields` with the roles that the @inputs and @outputs lines in `role_matches` declare.

    An output gets the role "class". If both lists are declared, an attribute that is in neither is ignored.
    """
    column_names = ColumnNames([field.name for field in fields])
    indices_by_keyword: dict[str, set[int]] = {}
    for role_match in role_matches:
        keyword, name_list = role_match.groups("")
        names = (unquote_token(token.strip()) for token in name_list.split(","))
        for name in filter(None, names):
            column_index = column_names.find_index(name)
            if column_index is None:
                raise InputError(
                    "unknown_keel_attribute",
                    "The @{keyword}s line lists {name:quoted}, which is not a declared attribute.",
                    keyword=keyword,
                    name=name,
                    file=file,
                )
            indices_by_keyword.setdefault(keyword.lower(), set()).add(column_index)
    fields = list(fields)
    for column_index, field in enumerate(fields):
        if column_index in indices_by_keyword.get("output", ()):
            fields[column_index] = field._replace(role="class")
        elif len(indices_by_keyword) == 2 and column_index not in indices_by_keyword["input"]:
            fields[column_index] = field._replace(role="ignored")
    return fields


def _read_declarations(reader: LineReader) -> list[_Declaration]:
    """Consume the header up to and including the @data line, and return its declarations."""
    declarations: list[_Declaration] = []
    while not reader.is_exhausted:
        block, first_line_number = reader.read_block(1 << 16)
        lines = block.splitlines(keepends=True)
        for line_index, line in enumerate(lines):
            text = line.decode().strip()
            if text.lower().startswith("@data") and declarations:
                reader.unread(b"".join(lines[line_index + 1 :]))
                return declarations
            if text and not text.lower().startswith(("%", "@relation")):
                declaration = _Declaration(first_line_number + line_index, text)
                if not _ATTRIBUTE_PATTERN.match(text) and not _KEEL_ROLE_PATTERN.fullmatch(text):
                    raise _create_declaration_error(declaration, reader.file)
                declarations.append(declaration)
        # Two of the declarations may be @inputs and @outputs.
        limits.check_column_count(len(declarations) - 2, reader.file)
    raise InputError(
        "missing_arff_data_line", "The ARFF file has no @data line after its attributes.", file=reader.file
    )


def _parse_attribute(declaration: _Declaration, is_keel: bool, file: str) -> HeaderField:
    """Parse an @attribute `declaration` into a header field."""
    match = _ATTRIBUTE_PATTERN.match(declaration.text)
    if not match:
        raise _create_declaration_error(declaration, file)
    name = unquote_token(match[1])
    type_text = match[2]
    tokens = split_tokens(_KEEL_RANGE_PATTERN.sub(r"\1", type_text) if is_keel else type_text)
    if not tokens:
        raise _create_declaration_error(declaration, file)
    if tokens[0] == "{" and tokens[-1] == "}":
        # KEEL levels may contain spaces without being quoted.
        level_tokens = type_text.strip("{} \t").split(",") if is_keel else tokens[1:-1]
        levels = tuple(normalize_text(unquote_token(token.strip())) for token in level_tokens)
        return HeaderField(name, normalize_text(name), "nominal", levels=levels)
    kind = _KIND_BY_TYPE.get(tokens[0].lower())
    if kind is None:
        raise InputError(
            "unsupported_arff_type",
            "The attribute type {type_name:quoted} is not supported. Use numeric, string, date or "
            "{{levels}}.",
            type_name=type_text,
            file=file,
            line=declaration.line_number,
            column=name,
        )
    date_pattern = unquote_token(tokens[1]) if kind == "time" and len(tokens) > 1 else ""
    return HeaderField(name, normalize_text(name), kind, date_pattern=date_pattern)


def _create_declaration_error(declaration: _Declaration, file: str) -> InputError:
    return InputError(
        "invalid_arff_declaration",
        "Expected @attribute with a name and a type, or @data, but found {text:quoted}.",
        text=declaration.text,
        file=file,
        line=declaration.line_number,
    )


def split_tokens(text: str) -> list[str]:
    """Split `text` into braces, quoted values and unquoted values, and drop a trailing comment."""
    tokens = _TOKEN_PATTERN.findall(text)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def unquote_token(token: str) -> str:
    """Remove the quotes around `token` and decode its backslash escapes. An unquoted token is unchanged."""
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), token[1:-1])
