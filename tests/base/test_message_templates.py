"""Every message in the source has a code, and a value for each field of its template."""

import ast
import re
from pathlib import Path
from string import Formatter

import voisin

MESSAGE_CONSTRUCTORS = {"Diagnostic", "InputError", "notify"}
# `ColumnNotices` adds this field.
IMPLICIT_FIELDS = {"columns"}


def iter_message_calls(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in MESSAGE_CONSTRUCTORS:
            yield node


def find_violation(call):
    if len(call.args) != 2:
        return "requires a code and a template"
    code, template = call.args
    if isinstance(code, ast.Constant) and not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", code.value):
        return "the code is not in snake case"
    if any(isinstance(node, ast.JoinedStr) for node in ast.walk(template)):
        return "the template is an f-string, so user text would be read as markup"
    literals = [
        node.value
        for node in ast.walk(template)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    required_fields = {name for text in literals for _, name, _, _ in Formatter().parse(text) if name}
    missing_fields = required_fields - IMPLICIT_FIELDS - {keyword.arg for keyword in call.keywords}
    return f"missing fields: {sorted(missing_fields)}" if missing_fields else None


def test_messages_have_codes_and_all_fields():
    violations = [
        f"{path}:{call.lineno}: {violation}"
        for path in Path(voisin.__file__).parent.rglob("*.py")
        for call in iter_message_calls(path)
        if (violation := find_violation(call))
    ]
    assert violations == []
