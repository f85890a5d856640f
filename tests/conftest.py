import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from voisin import InputError
from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import collect_notices
from voisin.cli.app import build_app
from voisin.jit.deferral import fallback_budget, interpreter_budget

pytest_plugins = ["tests.reading_fixtures"]
pytest.register_assert_rewrite("tests.assertions", "tests.html_checks")

settings.register_profile(
    "voisin",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("voisin")

# In this process, which code runs must not depend on the cache or on earlier tests. tests/jit has exceptions.
interpreter_budget.nanoseconds = fallback_budget.nanoseconds = -1


@pytest.fixture(scope="session")
def outside_data():
    """The directory of public data sets that are not in the repository."""
    if not os.environ.get("VOISIN_DATA"):
        pytest.skip("VOISIN_DATA is not set")
    return Path(os.environ["VOISIN_DATA"])


@dataclass(frozen=True)
class CommandResult:
    stdout: str
    stderr: str
    notices: list[Diagnostic]
    """The notices that the command issued on its main thread, in order."""
    error: InputError | None
    """The error that the command reported, if it was an `InputError`."""


@pytest.fixture
def run_command():
    """Run a command in this process, and assert its exit code."""
    app = build_app()

    def run(*arguments, input=None, exit_code=0):
        with collect_notices(propagate=True) as notices:
            result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == exit_code, result.stderr
        error = result.exception
        while error is not None and not isinstance(error, InputError):
            error = error.__context__
        return CommandResult(result.stdout, result.stderr, notices, error)

    return run


@pytest.fixture(scope="session")
def run_process():
    """Run a command in a subprocess, and assert its exit code."""

    def run(*arguments, exit_code=0, **options):
        command = [sys.executable, "-m", "voisin", *map(str, arguments)]
        result = subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300} | options)
        assert result.returncode == exit_code, result.stderr
        return result

    return run
