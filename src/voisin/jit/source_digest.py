"""A digest of the source of a module and of its transitive imports."""

import hashlib
import os
import re
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

# A regular expression, because parsing the sources would take longer than the search of a small command.
_IMPORT_PATTERN = re.compile(rb"\n[ \t]*+(?:from +([\w.]+) +)?import +(\((?:#.*|[^)])*+\)|(?:\\\r?\n|.)*+)")
_ROOT_PACKAGE = __name__.partition(".")[0]


class _ModuleSource(NamedTuple):
    """The digest of a source file, and the names of the tracked modules that it imports."""

    digest: bytes
    imports: frozenset[str]


@cache
def compute_source_digest(module: str) -> bytes | None:
    """Compute one SHA-256 digest of `module` and its transitive imports, or None if it has no source file."""
    digests = hash_reachable_sources(module)
    if not digests:
        return None
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).digest()


def hash_reachable_sources(module: str) -> dict[str, bytes]:
    """Return the digests of `module` and its transitive imports within its package and Voisin, by name."""
    digests: dict[str, bytes] = {}
    pending_modules = {module}
    while pending_modules:
        name = pending_modules.pop()
        source = _read_module_source(name)
        if source is not None:
            digests[name] = source.digest
            pending_modules |= source.imports - digests.keys()
    return digests


@cache
def _read_module_source(module: str) -> _ModuleSource | None:
    """Hash the source file of `module` and list its imports. Return None if there is no such file."""
    path = _find_source_path(module)
    if path is None:
        return None
    source = path.read_bytes()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    tracked_packages = (_ROOT_PACKAGE, module.partition(".")[0])
    imports = set()
    for from_clause, import_clause in _IMPORT_PATTERN.findall(b"\n" + source):
        names = re.findall(r"[\w.]+", import_clause.decode(errors="replace"))
        if from_clause:
            parent = resolve_name(from_clause.decode(), package or module)
            # A name that is imported from a package may be a submodule.
            is_package = _is_tracked_package(parent, tracked_packages)
            submodules = [f"{parent}.{name}" for name in names] if is_package else []
            names = [parent, *submodules]
        imports |= {name for name in names if name.partition(".")[0] in tracked_packages}
    return _ModuleSource(hashlib.sha256(source).digest(), frozenset(imports))


@cache
def _is_tracked_package(module: str, tracked_packages: tuple[str, ...]) -> bool:
    """Return whether `module` is a package within one of the top-level `tracked_packages`."""
    return module.partition(".")[0] in tracked_packages and any(map(os.path.isdir, _list_path_stems(module)))


def _find_source_path(module: str) -> Path | None:
    """Find the source file of `module` on disk, so that the result does not depend on earlier imports."""
    candidates = [stem + suffix for stem in _list_path_stems(module) for suffix in (".py", "/__init__.py")]
    candidates.append(getattr(sys.modules.get(module), "__file__", None) or "")
    return next(map(Path, filter(os.path.isfile, candidates)), None)


def _list_path_stems(module: str) -> list[str]:
    """List the possible paths of `module` under its top-level package, without a file extension."""
    top_level_package, *submodule_names = module.split(".")
    roots = getattr(sys.modules.get(top_level_package), "__path__", ())
    return ["/".join([root, *submodule_names]) for root in roots]
