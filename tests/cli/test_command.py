import gc
import signal
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

from voisin.base.threads import Threads
from voisin.cli import app

UNALLOCATABLE_BYTE_COUNT = 1 << 60


def allocate_numpy_array():
    np.empty(UNALLOCATABLE_BYTE_COUNT, np.uint8)


def allocate_arrow_buffer():
    pa.allocate_buffer(UNALLOCATABLE_BYTE_COUNT)


def allocate_in_worker_threads():
    Threads(2).run(lambda size: np.empty(size, np.uint8), [UNALLOCATABLE_BYTE_COUNT] * 2)


def allocate_thread_stack():
    original_stack_size = threading.stack_size(UNALLOCATABLE_BYTE_COUNT)
    try:
        threading.Thread().start()
    finally:
        threading.stack_size(original_stack_size)


def raise_wrapped_memory_error():
    try:
        bytearray(UNALLOCATABLE_BYTE_COUNT)
    except MemoryError as error:
        raise RuntimeError("could not load") from error


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may overcommit without limit")
@pytest.mark.parametrize(
    "exhaust_memory",
    [
        allocate_numpy_array,
        allocate_arrow_buffer,
        allocate_in_worker_threads,
        allocate_thread_stack,
        raise_wrapped_memory_error,
    ],
)
def test_out_of_memory_prints_one_line_error(run_command, monkeypatch, exhaust_memory):
    monkeypatch.setattr("voisin.io.reading.summary.summarize_file", lambda *_, **__: exhaust_memory())
    result = run_command("inspect", "table.csv", exit_code=2)
    assert result.stderr.startswith("error: There is not enough memory")
    assert result.stderr.count("\n") == 1


def test_main_disables_glob_expansion_on_windows(monkeypatch):
    app_kwargs = {}
    monkeypatch.setattr(app, "build_app", lambda _: app_kwargs.update)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    app.main()
    assert app_kwargs["windows_expand_args"] is False


@pytest.mark.parametrize("command", ["knn", "fit", "predict", "evaluate", "compare", "explain", "study"])
def test_help_omits_flag_metavars_and_parentheses_around_defaults(run_command, command):
    help_text = run_command(command, "--help").stdout + run_command("--help").stdout
    unwrapped_text = " ".join(help_text.replace("│", "").split())
    assert "--quiet" in help_text
    assert "<bool>" not in help_text
    assert "default: (" not in unwrapped_text
