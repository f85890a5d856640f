"""Parsing of dates and times in common text formats to seconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.tables.arrow import FloatArray, from_numpy, to_numpy, to_string_scalar
from voisin.tables.parsing.date_patterns import convert_pattern_to_regex
from voisin.tables.text import match_regex

# English, French, German, Spanish, Italian, Portuguese and Dutch. Any prefix of 3 or more letters matches.
_MONTH_NAMES = (
    "january janvier januar jänner enero gennaio janeiro januari",
    "february février februar febrero febbraio fevereiro februari",
    "march mars märz mrz marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juin juni junio giugno junho",
    "july juillet juli julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october octobre oktober octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december décembre dezember diciembre dicembre dezembro",
)
_MONTH_BY_PREFIX = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # The prefix of both "juin" and "juillet".
}

_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_hour>[+-]\d\d):?(?P<zone_minute>\d\d)?)?"
)
_OPTIONAL_TIME = rf"(?:(?:t|,? +){_TIME_OF_DAY})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_MONTH_NAME = r"(?P<month_name>\pL{3,10})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
# The groups `left` and `right` hold the day and the month, in either order.
_DATE_PATTERNS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_OPTIONAL_TIME}",
    rf"(?P<left>\d\d?)(?:[-/]|\. ?)(?P<right>\d\d?)(?:[-/]|\. ?)(?P<year>\d{{4}}){_OPTIONAL_TIME}",
    rf"(?P<left>\d\d?)/(?P<right>\d\d?)/(?P<year>\d\d){_OPTIONAL_TIME}",
    rf"(?P<left>\d\d)[-.](?P<right>\d\d)[-.](?P<year>\d\d){_OPTIONAL_TIME}",
    rf"{_WEEKDAY}{_DAY}\.?[-/ ]?(?:de )?{_MONTH_NAME},?[-/ ]?(?:de )?{_YEAR}{_OPTIONAL_TIME}",
    rf"{_WEEKDAY}{_MONTH_NAME}[- ]{_DAY},?[- ]{_YEAR}{_OPTIONAL_TIME}",
    r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
    r"(?P<elapsed_hours>\d{2,5}):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)",
    _TIME_OF_DAY,
)
# These could be numbers or codes, so they apply only to a column that is known to hold times.
_COMPACT_DATE_PATTERNS = (
    r"(?P<year>\d{4})(?:-(?P<month>\d\d))?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?z?)?",
)
_DATE_LIKE_PATTERN = re.compile(
    r"\d+(?:[-/.] ?\d+[-/.] ?\d|:\d\d|[年년]|\D{0,8}[^\W\d]{3}\D{0,12}\d\d)|[^\W\d]{3}\D{1,20}\d\d?\D.*\d\d"
)
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")


def is_date_like(text: str) -> bool:
    """Test whether `text` starts like a date or a time. This is a cheap filter before `parse_dates`."""
    return _DATE_LIKE_PATTERN.match(text) is not None


def parse_dates(texts: pa.Array, *, allow_compact: bool = False, date_pattern: str = "") -> FloatArray:
    """Parse normalized `texts` to seconds, of shape (2, n_texts): day-first, then month-first.

    An invalid date is NaN. The ARFF pattern `date_pattern` is tried first. With `allow_compact`, texts such
    as 2024, 2024-01 and 20240131 are also accepted.
    """
    seconds = np.full((2, len(texts)), np.nan)
    pending_indices = np.flatnonzero(match_regex(texts, r"\d\d"))
    texts = texts.take(from_numpy(pending_indices))
    declared_regex = convert_pattern_to_regex(date_pattern)
    if len(texts) and _ISO_DATE_PATTERN.match(texts[0].as_py()) and not declared_regex:
        for time_zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                seconds[:, pending_indices] = to_numpy(texts.cast(pa.timestamp("us", time_zone))) / 1e6
                return seconds

    patterns = [declared_regex] if declared_regex else []
    patterns += _DATE_PATTERNS
    if allow_compact:
        patterns += _COMPACT_DATE_PATTERNS
    texts = pc.utf8_lower(texts)
    for pattern in patterns:
        if not len(texts):
            break
        is_match = match_regex(texts, f"^{pattern}$")
        if is_match.any():
            matches = pc.extract_regex(texts.filter(from_numpy(is_match)), f"^{pattern}$")
            groups = {field.name: matches.field(field.name) for field in matches.type}
            seconds[:, pending_indices[is_match]] = _compute_seconds(groups)
            texts = texts.filter(from_numpy(~is_match))
            pending_indices = pending_indices[~is_match]
    return seconds


def _compute_seconds(groups: dict[str, pa.Array]) -> FloatArray:
    """Compute the day-first and month-first times, of shape (2, n_texts), from named regex `groups`."""
    text_count = len(next(iter(groups.values())))

    def parse_group(name: str, default: int) -> FloatArray:
        if name not in groups:
            return np.full(text_count, float(default))
        is_empty = pc.equal(groups[name], to_string_scalar(""))
        digits = pc.if_else(is_empty, to_string_scalar(str(default)), groups[name])
        return to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))

    year = parse_group("year", 1970)
    month = parse_group("month", 1)
    day = parse_group("day", 1)
    if "year" in groups:
        has_two_digits = to_numpy(pc.binary_length(groups["year"])) == 2
        year = year + has_two_digits * np.where(year < 69, 2000, 1900)
    if "recent_year" in groups:
        # As in Java, two digits denote a year from 80 years before the current one to 20 years after it.
        year = parse_group("recent_year", 0)
        min_year = date.today().year - 80
        year = np.where(year < 100, min_year + (year - min_year) % 100, year)
    if "month_name" in groups:
        month_names = groups["month_name"].dictionary_encode()
        month_numbers = np.array(
            [_MONTH_BY_PREFIX.get(name, 0) for name in month_names.dictionary.to_pylist()]
        )
        month = month_numbers[to_numpy(month_names.indices)]

    hour = parse_group("hour", 0)
    minute = parse_group("minute", 0)
    second = parse_group("second", 0) + parse_group("millisecond", 0) / 1000
    is_valid = (hour <= 24) & (minute < 60) & (second < 61)
    if "meridiem" in groups:
        is_am = match_regex(groups["meridiem"], "a")
        is_pm = match_regex(groups["meridiem"], "p")
        hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    zone_hour = parse_group("zone_hour", 0)
    zone_minute = np.copysign(parse_group("zone_minute", 0), zone_hour)
    utc_minutes = (hour + parse_group("elapsed_hours", 0) - zone_hour) * 60 + minute - zone_minute

    if "left" in groups:
        left_number = parse_group("left", 0)
        right_number = parse_group("right", 0)
        day_first_days = _compute_epoch_days(year, month=right_number, day=left_number)
        month_first_days = _compute_epoch_days(year, month=left_number, day=right_number)
        days = np.stack([day_first_days, month_first_days])
    else:
        days = np.stack([_compute_epoch_days(year, month, day)] * 2)
    return np.where(is_valid, ((days * 1440 + utc_minutes) * 60e6 + np.rint(second * 1e6)) / 1e6, np.nan)


def _compute_epoch_days(year: FloatArray, month: FloatArray, day: FloatArray) -> FloatArray:
    """Compute the number of days since 1970-01-01, with NaN for a date that does not exist."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).view("M8[M]")
    month_start = months.astype("M8[D]").view(np.int64)
    next_month_start = (months + np.timedelta64(1, "M")).astype("M8[D]").view(np.int64)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    return np.where(is_valid, month_start + day - 1, np.nan)
