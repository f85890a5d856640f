"""Conversion of ARFF date patterns, which follow Java's SimpleDateFormat, to regular expressions."""

import re

_TOKEN_PATTERN = re.compile(r"([A-Za-z])\1*|'(?:[^']|'')*'|.")
# The group name for each pattern letter that denotes a number.
_NUMERIC_FIELD_NAMES = {
    "y": "year",
    "M": "month",
    "d": "day",
    **dict.fromkeys("HhK", "hour"),
    "m": "minute",
    "s": "second",
    "S": "millisecond",
}
# The regular expression for each pattern letter that denotes text.
_TEXT_FIELD_REGEXES = {
    "M": r"(?P<month_name>\pL{3,10})\.?",
    "a": "(?P<meridiem>[ap]m)",
    "E": r"\pL+",
    **dict.fromkeys("zZX", r"(?:z|utc|gmt)?(?:(?P<zone_hour>[+-]\d\d):?(?P<zone_minute>\d\d)?)?"),
}


def convert_pattern_to_regex(pattern: str) -> str | None:
    """Convert `pattern` to a regular expression for lowercase text, with the group names of `dates`.

    Return None if `pattern` has an unsupported field, a repeated field, or no field to capture.

    >>> print(convert_pattern_to_regex("ddMMyyyy"))
    (?P<day>\\d{2})(?P<month>\\d{2})(?P<year>\\d+)
    """
    tokens = [match[0] for match in _TOKEN_PATTERN.finditer(pattern)]
    fragments = []
    for token, next_token in zip(tokens, [*tokens[1:], " "], strict=False):
        if _is_numeric_field(token):
            group_name = "recent_year" if token in ("y", "yy") else _NUMERIC_FIELD_NAMES[token[0]]
            # A numeric field has a fixed width only if another one follows it directly.
            quantifier = f"{{{len(token)}}}" if _is_numeric_field(next_token) else "+"
            fragments.append(rf"(?P<{group_name}>\d{quantifier})")
        elif token[0] in _TEXT_FIELD_REGEXES:
            fragments.append(_TEXT_FIELD_REGEXES[token[0]])
        elif token[0].isascii() and token[0].isalpha():
            return None
        else:
            literal = token
            if token[0] == "'":
                literal = token[1:-1].replace("''", "'") or "'"
            fragments.append("".join(rf"\x{{{ord(character):x}}}" for character in literal.lower()))
    regex = "".join(fragments)
    group_names = re.findall(r"\(\?P<(\w+)>", regex)
    return regex if group_names and len(set(group_names)) == len(group_names) else None


def _is_numeric_field(token: str) -> bool:
    return token[0] in _NUMERIC_FIELD_NAMES and not token.startswith("MMM")
