"""Expansion of a source (a file, a directory or a glob pattern) to the files of a table."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from voisin.base.errors import InputError

_PARTITION_PATTERN = re.compile(r"([^=]+)=(.*)")
_HIVE_NULL_MARKER = "__HIVE_DEFAULT_PARTITION__"

FilePath = str | os.PathLike[str]
FilePaths = FilePath | Sequence[FilePath]
"""One path, or several whose rows are concatenated into one table."""


def to_path_strings(sources: FilePaths) -> list[str]:
    """Convert `sources` to a non-empty list of strings, in which "-" (standard input) occurs at most once."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    paths = [os.fspath(source) for source in sources]
    if not paths:
        raise InputError("empty_file_list", "The list of files is empty. Give at least one file.")
    if paths.count("-") > 1:
        raise InputError(
            "repeated_stdin", "Standard input can be read only once, but - is given several times."
        )
    return paths


def format_table_name(sources: FilePaths) -> str:
    """Return the table's name for messages: its only path, or the base names of all, joined by " + "."""
    paths = to_path_strings(sources)
    return paths[0] if len(paths) == 1 else " + ".join(Path(path).name for path in paths)


def get_basename(path: str) -> str:
    """Return the last component of `path`, or `path` itself if it has none."""
    return Path(path).name or path


def list_files(sources: FilePaths) -> list[str]:
    """Return the files of `sources`, with directories and glob patterns expanded."""
    return [file for source in to_path_strings(sources) for file in _expand_source(source)]


def parse_partition_keys(sources: FilePaths) -> dict[str, dict[str, str]]:
    """Map each file to the column values in its Hive-style directory names, as in `year=2024/part-0.parquet`.

    A directory that is written literally in `sources` gives a column only if its value differs between files.
    """
    keys_by_file: dict[str, dict[str, str]] = {}
    discovered_names = set()
    for source in to_path_strings(sources):
        for file in _expand_source(source):
            keys_by_file[file] = {}
            for directory in Path(file).parent.parts:
                if match := _PARTITION_PATTERN.fullmatch(directory):
                    name = unquote(match[1])
                    keys_by_file[file][name] = unquote(match[2]).replace(_HIVE_NULL_MARKER, "")
                    if directory not in Path(source).parts:
                        discovered_names.add(name)
    all_names = dict.fromkeys(name for keys in keys_by_file.values() for name in keys)
    column_names = [
        name
        for name in all_names
        if name in discovered_names or len({keys.get(name) for keys in keys_by_file.values()}) > 1
    ]
    return {file: {name: keys.get(name, "") for name in column_names} for file, keys in keys_by_file.items()}


def _expand_source(source: str) -> list[str]:
    """Return the files of `source` in natural sort order, so that part-2 precedes part-10.

    `source` is treated as a glob pattern only if no path has that exact name.
    """
    if source and source != "-" and Path(source).is_dir():
        paths = list(Path(source).iterdir())
    elif re.search(r"[*?[]", source) and not os.path.lexists(source):
        paths = [Path(match) for match in glob.glob(source)]  # noqa: PTH207, as Path takes no absolute pattern
    else:
        return [source]
    paths = _collect_data_paths(paths)
    if directories := sorted(path for path in paths if path.is_dir()):
        raise InputError(
            "source_includes_directory",
            "The path includes the directory {directory:path}. Give a pattern that matches only the files of "
            "the table.",
            directory=str(directories[0]),
            file=source,
        )
    # Programs that write partitioned tables may leave empty files.
    files = [str(path) for path in paths if path.stat().st_size]
    if not files:
        raise InputError("no_matching_files", "The path matches no non-empty file.", file=source)
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file), file))


def _collect_data_paths(paths: Iterable[Path]) -> list[Path]:
    """Expand partition directories in `paths` recursively. Skip hidden files and markers like _SUCCESS."""
    data_paths = []
    for path in paths:
        if path.name.startswith((".", "_")):
            continue
        if path.is_dir() and _PARTITION_PATTERN.fullmatch(path.name):
            data_paths += _collect_data_paths(path.iterdir())
        else:
            data_paths.append(path)
    return data_paths


def expand_user(path: FilePath) -> str:
    """Expand a leading ~ in `path` as a shell would. Paths from Python callers have not passed a shell."""
    return os.path.expanduser(path)  # noqa: PTH111, as Path would refuse a name such as ~draft.csv
