"""Sorting, encoding and matching of nominal levels and class labels."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import repeat

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import notify
from voisin.base.validation import Value
from voisin.jit.arrays import IndexVector, Vector

# The codes of a missing value, and of a level that does not occur in the training data.
MISSING = -1
UNSEEN = -2

_FULL_WIDTH_PATTERN = re.compile("[\uff01-\uff5e]")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"-?\d(?:\.\d+)?e\+\d\d")
_ZERO_FRACTION_PATTERN = re.compile(r"(-?\d+)[.,]0{1,2}")


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort `labels` by numeric value if all are finite numbers, else by code point."""
    sorted_labels = sorted(labels)
    try:
        if all(math.isfinite(float(label)) and "_" not in label for label in sorted_labels):
            sorted_labels.sort(key=float)
    except ValueError:
        pass
    return tuple(sorted_labels)


def encode_labels(names: Sequence[str]) -> tuple[Vector[np.int32], tuple[str, ...]]:
    """Return the class code of each of `names`, and the sorted distinct labels that the codes index."""
    labels = sort_labels(set(names))
    code_by_label = {label: code for code, label in enumerate(labels)}
    return np.array([code_by_label[name] for name in names], np.int32), labels


def normalize_level(level: str) -> str:
    """Return a key that ignores letter case, character width, a trailing period and a zero fraction (1.0)."""
    if not level.isascii():
        level = _FULL_WIDTH_PATTERN.sub(lambda character: chr(ord(character[0]) - 0xFEE0), level)
    if level.endswith("0") and (match := _ZERO_FRACTION_PATTERN.fullmatch(level)):
        return match[1]
    return level.casefold().removesuffix(".")


def remap_codes(codes: IndexVector, new_codes: Vector[np.int32]) -> Vector[np.int32]:
    """Replace each code i with `new_codes[i]`, and leave MISSING unchanged."""
    return np.concatenate([new_codes, [MISSING]], dtype=np.int32).take(codes)


def _compute_match_key(level: str) -> str:
    """Normalize `level`, and also equate "true" with "1", "'a'" with "a", and "1e+10" with its digits."""
    key = normalize_level(level.strip("' "))
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(key):
        return f"{Decimal(key):f}"
    return {"true": "1", "false": "0"}.get(key, key)


def concatenate_code_maps(code_maps: Iterable[Sequence[int]]) -> tuple[Vector[np.int32], list[int]]:
    """Return one lookup table for all columns, and the offset of each column's `code_maps` entry in it.

    MISSING is -1, so each map is preceded by an element that maps it to itself.
    """
    lookup_table: list[int] = []
    offsets = []
    for code_map in code_maps:
        lookup_table.append(MISSING)
        offsets.append(len(lookup_table))
        lookup_table += code_map
    return np.array(lookup_table, np.int32), offsets


class LevelIndex:
    """A lookup from levels to codes, for the levels of one training column or for the training labels."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)

    def match_levels(
        self, levels: Sequence[str], missing_markers: Collection[str] = ()
    ) -> tuple[Vector[np.int32], dict[str, str]]:
        """Return the code of each of `levels`, and the training level of each one that matched inexactly.

        A level without an exact match is MISSING if it is in `missing_markers`. Otherwise it is UNSEEN,
        unless exactly one training level has the same normalized key.
        """
        codes = list(map(self.code_by_name.get, levels, repeat(UNSEEN)))
        inexact_matches = {}
        if UNSEEN in codes:
            for index, level in enumerate(levels):
                if codes[index] != UNSEEN:
                    continue
                if level in missing_markers:
                    codes[index] = MISSING
                elif (code := self._code_by_match_key.get(_compute_match_key(level), UNSEEN)) != UNSEEN:
                    codes[index] = code
                    inexact_matches[level] = self.names[code]
        return np.array(codes, np.int32), inexact_matches

    @cached_property
    def code_by_name(self) -> dict[str, int]:
        """The code of each level, by its exact name."""
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _code_by_match_key(self) -> dict[str, int]:
        """The code for each normalized key, or UNSEEN for a key that several levels share."""
        codes: dict[str, int] = {}
        for code, name in enumerate(self.names):
            key = _compute_match_key(name)
            codes[key] = UNSEEN if key in codes else code
        return codes


def match_labels(
    labels: Sequence[str], training_labels: Sequence[str]
) -> tuple[Vector[np.int32], dict[str, str]]:
    """Match labels as `LevelIndex.match` does, and also by value if all training labels are numbers."""
    codes, inexact_matches = LevelIndex(training_labels).match_levels(labels)
    if UNSEEN not in codes:
        return codes, inexact_matches
    training_values = [_parse_decimal(label) for label in training_labels]
    if None not in training_values:
        code_by_value: dict[Decimal | None, int] = {}
        for code, value in enumerate(training_values):
            code_by_value[value] = UNSEEN if value in code_by_value else code
        value_codes = np.array(
            [code_by_value.get(_parse_decimal(label), UNSEEN) for label in labels], np.int32
        )
        codes = np.where(codes == UNSEEN, value_codes, codes)
    return codes, inexact_matches


def align_label_keys(values_by_class: Mapping[str, Value], labels: Sequence[str]) -> dict[str, Value]:
    """Copy `values_by_class`, renaming each key to the label that it matches unless that label is a key."""
    aligned_values = dict(values_by_class)
    codes, _ = match_labels(list(values_by_class), labels)
    for key, code in zip(values_by_class, codes, strict=True):
        if code != UNSEEN and labels[code] not in aligned_values:
            aligned_values[labels[code]] = aligned_values.pop(key)
    return aligned_values


def align_labels(
    test_labels: Sequence[str], training_labels: Sequence[str], source: str | None
) -> tuple[Vector[np.int32], tuple[str, ...]]:
    """Return the codes of `test_labels`, and the labels that they index.

    These labels are `training_labels`, followed by the unseen test labels in sorted order. Inexact matches
    are reported in a notice about the file `source`.
    """
    codes, inexact_matches = match_labels(test_labels, training_labels)
    if inexact_matches:
        matches = [
            Diagnostic("label_match", "{label:quoted} as {match:quoted}", label=label, match=match)
            for label, match in inexact_matches.items()
        ]
        notify(
            "labels_matched_inexactly",
            "Read the test {matches:plural:label/labels} {matches:join}, to match the training labels.",
            matches=matches,
            labels=list(inexact_matches),
            training_labels=list(inexact_matches.values()),
            file=source,
        )
    label_codes = list(zip(test_labels, codes, strict=True))
    unseen_labels = sort_labels(label for label, code in label_codes if code == UNSEEN)
    unseen_codes = {label: code for code, label in enumerate(unseen_labels, len(training_labels))}
    codes = np.array([unseen_codes.get(label, code) for label, code in label_codes], np.int32)
    return codes, (*training_labels, *unseen_labels)


def _parse_decimal(label: str) -> Decimal | None:
    """Return the exact value of a finite number, or None. A float cannot distinguish integers above 2⁵³."""
    try:
        value = Decimal(label)
    except InvalidOperation:
        return None
    return value if value.is_finite() and "_" not in label else None
