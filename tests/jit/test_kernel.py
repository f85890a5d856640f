import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

CALLER_SOURCE = """
from kernels.callee import get_increment
from voisin.jit.compiler import kernel

@kernel
def add_increment(number: int) -> int:
    return number + get_increment()
"""
CALLEE_TEMPLATE = "from voisin.jit.compiler import routine\n@routine\ndef get_increment():\n    return {}\n"
MAIN_SOURCE = """
from kernels.caller import add_increment
from voisin.base.progress import enable_progress
with enable_progress():
    print(add_increment(1))
"""
KERNEL_FACTORY_SOURCE = """
from voisin.jit.compiler import kernel

def make_kernel(increment):
    @kernel
    def add_increment(number: int) -> int:
        return number + increment
    return add_increment

add_ten = make_kernel(10)
add_twenty = make_kernel(20)

def add_increment(number):
    return add_ten(number), add_twenty(number)
"""


class ProgramResult(NamedTuple):
    output: str
    has_compiled: bool


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "kernels"
    directory.mkdir()
    (directory / "caller.py").write_text(CALLER_SOURCE)
    (directory / "callee.py").write_text(CALLEE_TEMPLATE.format(10))
    return directory


@pytest.fixture
def start_program(package_directory, tmp_path):
    """Start a subprocess that runs `setup_source` and then `MAIN_SOURCE`."""
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def start_process(cache_directory=tmp_path / "cache", setup_source=""):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", setup_source + MAIN_SOURCE],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "PYTHONPATH": python_path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start_process


@pytest.fixture
def run_program(start_program):
    """Run the program to completion, assert exit code 0, and return a `ProgramResult`."""
    return lambda **options: wait_for_result(start_program(**options))


def wait_for_output(process):
    """Wait for `process`, assert exit code 0, and return its stdout and stderr."""
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout, stderr


def wait_for_result(process):
    stdout, stderr = wait_for_output(process)
    return ProgramResult(stdout.strip(), has_compiled="compiling" in stderr)


def test_kernel_is_cached_until_callee_changes(run_program, package_directory):
    assert run_program() == ProgramResult("11", has_compiled=True)
    assert run_program() == ProgramResult("11", has_compiled=False)
    (package_directory / "callee.py").write_text(CALLEE_TEMPLATE.format(20))
    assert run_program() == ProgramResult("21", has_compiled=True)


def test_kernel_runs_with_unwritable_cache_directory(run_program, tmp_path):
    (tmp_path / "file").touch()
    assert run_program(cache_directory=tmp_path / "file" / "cache") == ProgramResult("11", has_compiled=True)
    assert not list(tmp_path.rglob("*.nbi"))
    assert not list(tmp_path.rglob("*.bin"))


def test_concurrent_compilations_write_valid_cache(start_program, run_program):
    processes = [start_program() for _ in range(8)]
    assert [wait_for_result(process).output for process in processes] == ["11"] * 8
    assert run_program() == ProgramResult("11", has_compiled=False)


def test_cache_is_invalidated_only_by_transitively_imported_modules(run_program, package_directory):
    (package_directory / "rules").mkdir()
    (package_directory / "rules" / "rule.py").write_text(CALLER_SOURCE)
    (package_directory / "caller.py").write_text("from kernels.rules.rule import add_increment")
    callee_source = "from kernels.constants import INCREMENT\n" + CALLEE_TEMPLATE.format("INCREMENT")
    (package_directory / "callee.py").write_text(callee_source)
    (package_directory / "constants.py").write_text("INCREMENT = 10")
    assert run_program() == ProgramResult("11", has_compiled=True)
    (package_directory / "constants.py").write_text("INCREMENT = 20")
    assert run_program() == ProgramResult("21", has_compiled=True)
    (package_directory / "rules" / "unused.py").write_text("INCREMENT = 30")
    assert run_program() == ProgramResult("21", has_compiled=False)


def test_source_change_after_import_leaves_no_stale_cache_entry(run_program):
    new_source = CALLEE_TEMPLATE.format(20)
    setup_source = (
        f"import kernels.caller, pathlib; pathlib.Path('kernels/callee.py').write_text({new_source!r})"
    )
    assert run_program(setup_source=setup_source) == ProgramResult("11", has_compiled=True)
    assert run_program() == ProgramResult("21", has_compiled=True)


def test_closures_of_one_factory_have_separate_cache_entries(run_program, package_directory):
    (package_directory / "caller.py").write_text(KERNEL_FACTORY_SOURCE)
    assert run_program() == ProgramResult("(11, 21)", has_compiled=True)
    assert run_program() == ProgramResult("(11, 21)", has_compiled=False)


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes(600) + content[800:],
    ],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_cache_is_rebuilt(run_program, tmp_path, corrupt_content):
    assert run_program() == ProgramResult("11", has_compiled=True)
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        path.write_bytes(corrupt_content(path.read_bytes()))
    assert run_program() == ProgramResult("11", has_compiled=True)
    assert run_program() == ProgramResult("11", has_compiled=False)


def test_kernel_runs_when_cache_write_exceeds_file_size_limit(run_program, tmp_path):
    pytest.importorskip("resource")
    setup_source = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_program(setup_source=setup_source) == ProgramResult("11", has_compiled=True)
    assert not any(map(Path.is_file, (tmp_path / "cache").rglob("*")))


SIGINT_TEMPLATE = """
import os, signal, time
from llvmlite.binding import ExecutionEngine
from numba.core import event
from kernels.caller import add_increment

signal.signal(signal.SIGINT, signal.default_int_handler)
is_signal_sent = False

def send_sigint_once(*_):
    global is_signal_sent
    if not is_signal_sent:
        is_signal_sent = True
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)

{}
try:
    add_increment(1)
except KeyboardInterrupt:
    print("interrupted")
"""
LLVM_CALLBACK_HOOK = """
find_module_ptr = ExecutionEngine._find_module_ptr
ExecutionEngine._find_module_ptr = lambda *arguments: send_sigint_once() or find_module_ptr(*arguments)
"""
COMPILER_PASS_HOOK = """
class SigintListener(event.Listener):
    on_start = on_end = send_sigint_once
event.register("numba:run_pass", SigintListener())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
@pytest.mark.parametrize(
    "hook_source", [LLVM_CALLBACK_HOOK, COMPILER_PASS_HOOK], ids=["LLVM callback", "compiler pass"]
)
def test_sigint_during_compilation_propagates_and_allows_retry(start_program, hook_source):
    stdout, stderr = wait_for_output(start_program(setup_source=SIGINT_TEMPLATE.format(hook_source)))
    assert stdout.split() == ["interrupted", "11"]
    assert "Traceback" not in stderr


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
def test_sigint_aborts_compilation(start_program, run_program):
    setup_source = SIGINT_TEMPLATE.format(COMPILER_PASS_HOOK) + "raise SystemExit"
    stdout, _ = wait_for_output(start_program(setup_source=setup_source))
    assert stdout == "interrupted\n"
    assert run_program() == ProgramResult("11", has_compiled=True)
