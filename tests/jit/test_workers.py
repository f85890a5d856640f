import os
import subprocess
import sys
import time

import psutil
import pytest

from voisin.workflows.compilation import find_all_kernels

KERNEL_COUNT = 4
KERNEL_TEMPLATE = "@kernel\ndef add_{0}(number: int) -> int:\n    return number + {0}\n"
# Compiling the first kernel waits until the condition holds, which leaves the others to the worker.
PROGRAM_TEMPLATE = """
import time
import psutil
import toy_kernels
from voisin.jit import backend
from voisin.jit.workers import compile_in_parallel, list_kernels

kernels = list_kernels(toy_kernels)
compile_function = backend.compile_function

def compile_after_delay(function, *arguments):
    deadline = time.monotonic() + 120
    while not ({condition}) and time.monotonic() < deadline:
        time.sleep(0.02)
    print("loaded", function.__name__)
    return compile_function(function, *arguments)

backend.compile_function = compile_after_delay
{setup}
increments = []
compile_in_parallel(kernels, 2, increments.append)
print("cached", sum(kernel.cache_file.exists() for kernel in kernels), "progress", sum(increments))
print("children", psutil.Process().children())
"""


@pytest.fixture
def start_program(tmp_path):
    kernel_sources = map(KERNEL_TEMPLATE.format, range(KERNEL_COUNT))
    (tmp_path / "toy_kernels.py").write_text(
        "\n".join(["from voisin.jit.compiler import kernel", *kernel_sources])
    )

    def start_process(condition, setup=""):
        return subprocess.Popen(
            [sys.executable, "-u", "-c", PROGRAM_TEMPLATE.format(condition=condition, setup=setup)],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            stdout=subprocess.PIPE,
            text=True,
        )

    return start_process


def test_worker_caches_kernels_and_exits(start_program):
    stdout, _ = start_program("kernels[-1].cache_file.exists()").communicate()
    assert stdout.splitlines() == ["loaded add_0", "cached 4 progress 4", "children []"]


def test_kernels_are_compiled_if_no_worker_can_start(start_program):
    stdout, _ = start_program("True", "import sys; sys.executable = 'no-such-program'").communicate()
    assert stdout.splitlines()[KERNEL_COUNT:] == ["cached 4 progress 4", "children []"]


def test_worker_exits_when_parent_is_killed(start_program):
    with start_program("False") as process:
        parent = psutil.Process(process.pid)
        deadline = time.monotonic() + 60
        while not (children := parent.children()) and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()
    [worker] = children
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline + 60:
            if worker.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(worker.pid)
            time.sleep(0.05)


def test_compile_command_caches_every_kernel(run_command):
    cache_directory = run_command("compile").stdout.strip()
    kernels = find_all_kernels()
    assert {"scan_entries", "traverse_tree", "add_gradient", "_train"} <= {
        kernel.__name__ for kernel in kernels
    }
    assert all(kernel.cache_file.exists() for kernel in kernels)
    assert {str(kernel.cache_file.path.parent) for kernel in kernels} == {cache_directory}


def test_compile_command_rejects_unwritable_cache(run_process, tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    result = run_process("compile", env=environment, exit_code=2)
    assert "NUMBA_CACHE_DIR" in result.stderr
