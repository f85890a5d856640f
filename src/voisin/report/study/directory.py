"""The output directory of a study."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from voisin.base.atomic import check_writable
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.base.progress import track_progress
from voisin.base.temp_directories import create_temp_directory, set_error_filename
from voisin.prediction.protocols import Model
from voisin.report.study.log import format_study_log
from voisin.workflows.study.results import Study

# This file holds the results, and the digests of all other files of the study.
_MANIFEST_NAME = "study.json"


def check_output_directory(output_directory: Path) -> list[Path]:
    """Return the files in `output_directory` that a new study would replace.

    Raise InputError if the directory is not writable, or if it contains anything other than hidden files and
    the unmodified files of an earlier study.
    """
    candidates = (output_directory, *output_directory.absolute().parents)
    existing_ancestor = next(path for path in candidates if os.path.lexists(path))
    if not existing_ancestor.is_dir():
        raise InputError(
            "output_not_a_directory",
            "This path is not a directory. Set `output` to a new or empty directory.",
            file=str(existing_ancestor),
        )
    _check_directory_writable(existing_ancestor)
    if existing_ancestor != output_directory:
        return []
    digests = _read_manifest_digests(output_directory)
    existing_paths: list[Path] = []
    # Hidden files, which file managers create, are ignored and left unchanged.
    for path in output_directory.glob("[!.]*"):
        if path.is_dir() and not path.is_symlink() and f"{path.name}/training.m" in digests:
            existing_paths += path.glob("[!.]*")
        else:
            existing_paths.append(path)
    paths_by_name = {path.relative_to(output_directory).as_posix(): path for path in sorted(existing_paths)}
    unexpected_names = [
        name for name, path in paths_by_name.items() if not _is_unmodified(path, name, digests)
    ]
    if unexpected_names:
        raise InputError(
            "output_directory_not_empty",
            "The directory contains {file_names:list:3}, which {file_names:plural:is/are} not the unmodified "
            "output of a study. Set `output` to a new or empty directory.",
            file_names=unexpected_names,
            file=str(output_directory),
        )
    for subdirectory in {path.parent for path in existing_paths} - {output_directory}:
        _check_directory_writable(subdirectory)
    return existing_paths


def _check_directory_writable(directory: Path) -> None:
    """Raise InputError unless files can be created in `directory`."""
    try:
        check_writable(directory)
    except OSError as error:
        raise InputError(
            "output_directory_not_writable",
            "This directory is not writable ({reason}). Set `output` to another directory.",
            reason=error.strerror,
            file=str(directory),
        ) from None


def write_study(study: Study, output_directory: Path, save_model: Callable[[Model, Path], None]) -> None:
    """Write the files of `study` to a temporary directory, and then move them to `output_directory`.

    On failure, the directories that this call created are removed if they are empty.
    """
    new_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with set_error_filename(output_directory), create_temp_directory(output_directory) as temp_directory:
            _write_files(study, temp_directory, save_model)
            _replace_files(output_directory, temp_directory)
    except BaseException:
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise


def _write_files(study: Study, directory: Path, save_model: Callable[[Model, Path], None]) -> None:
    """Write the models, plots, log, HTML report and manifest of `study` to `directory`."""
    with track_progress("Writing the report", 2 * len(study.subsets)) as advance_progress:
        # Matplotlib is slow to import, and `check_output_directory` should be able to fail without it.
        from voisin.report.study.page import render_study_page
        from voisin.report.study.training_plot import generate_matlab_script, render_training_svg

        for subset_number, subset in enumerate(study.subsets, 1):
            run = subset.selected_pattern.selected_run
            column_list = ", ".join(subset.ranked_subset.columns)
            title = f"Pattern {run.pattern_index + 1}, TS/TTS {run.fold_index + 1}: {column_list}"
            subset_directory = directory / f"subset-{subset_number:02}"
            subset_directory.mkdir()
            save_model(subset.network, subset_directory / "network.voisin")
            (subset_directory / "training.svg").write_bytes(render_training_svg(run, title).encode())
            (subset_directory / "training.m").write_bytes(generate_matlab_script(run, title).encode())
            advance_progress(1)
        save_model(study.best_selection.network, directory / "best.voisin")
        (directory / "log.txt").write_bytes(format_study_log(study).encode())
        (directory / "report.html").write_bytes(render_study_page(study, advance_progress))
    digests = {path.relative_to(directory).as_posix(): _hash_file(path) for path in _list_files(directory)}
    manifest_text = json.dumps(study.json_values | {"files": digests}, indent=1, allow_nan=False)
    # Put the elements of each list of numbers on one line.
    (directory / _MANIFEST_NAME).write_bytes(re.sub(r"\n +(?=[-\d])", " ", manifest_text).encode())


def _replace_files(output_directory: Path, temp_directory: Path) -> None:
    """Delete an earlier study from `output_directory`, and move the files of `temp_directory` there.

    The old manifest is deleted last and the new one is moved first, so that after an interruption a later
    study can still identify the remaining files.
    """
    old_paths = check_output_directory(output_directory)
    if old_paths:
        notify(
            "study_replaced",
            "Replaced the earlier study in {directory:path}.",
            directory=str(output_directory),
        )
    for path in sorted(old_paths, key=lambda path: path.name == _MANIFEST_NAME):
        path.unlink()
    for subdirectory in {path.parent for path in old_paths} - {output_directory}:
        with suppress(OSError):
            subdirectory.rmdir()
    for path in sorted(_list_files(temp_directory), key=lambda path: path.name != _MANIFEST_NAME):
        destination = output_directory / path.relative_to(temp_directory)
        destination.parent.mkdir(exist_ok=True)
        path.replace(destination)


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file())


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read_manifest_digests(directory: Path) -> dict[str, str]:
    """Return the file digests from the manifest in `directory`, or {} if it is missing or invalid."""
    try:
        manifest = json.loads((directory / _MANIFEST_NAME).read_bytes())
        return dict(manifest["files"]) if "voisin" in manifest else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _is_unmodified(path: Path, relative_name: str, digests: dict[str, str]) -> bool:
    """Return whether `path` is a valid manifest, or matches its entry `relative_name` in `digests`."""
    if relative_name == _MANIFEST_NAME:
        return bool(digests)
    return relative_name in digests and path.is_file() and _hash_file(path) == digests[relative_name]
