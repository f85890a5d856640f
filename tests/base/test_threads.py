import threading
import time

import pytest

from voisin.base.progress import _show_progress_bar
from voisin.base.threads import Threads, check_cancelled


def test_nested_map_preserves_result_order():
    def sum_multiples(factor):
        return sum(Threads(3).map(lambda item: item * factor, range(10)))

    assert list(Threads(3).map(sum_multiples, range(40))) == [45 * factor for factor in range(40)]


def test_map_does_not_exceed_requested_thread_count():
    def get_thread_id(_):
        time.sleep(0.002)
        return threading.get_ident()

    list(Threads(6).map(get_thread_id, range(12)))
    thread_ids = set(Threads(2).map(get_thread_id, range(30)))
    assert len(thread_ids) <= 2


def test_run_raises_error_of_first_failing_item():
    def validate_item(item):
        if item >= 5:
            raise ValueError(item)

    with pytest.raises(ValueError, match=r"^5$"):
        Threads(4).run(validate_item, range(100))


def test_keyboard_interrupt_cancels_workers_at_next_cancellation_check():
    calling_thread = threading.current_thread()
    worker_started = threading.Event()
    cancelled_items = []

    def run_task(item):
        if threading.current_thread() is calling_thread:
            worker_started.wait()
            raise KeyboardInterrupt
        worker_started.set()
        try:
            while True:
                check_cancelled()
        finally:
            cancelled_items.append(item)

    with pytest.raises(KeyboardInterrupt):
        Threads(2).run(run_task, range(50))
    assert len(cancelled_items) == 1


def test_progress_bar_shows_completed_percentage(monkeypatch):
    percentages = []

    def record_percentage_and_stop(progress):
        percentages.append(progress.tasks[0].percentage)
        progress.live.stop()

    monkeypatch.setattr("rich.progress.Progress.stop", record_percentage_and_stop)
    with _show_progress_bar("Testing", 4) as update_progress:
        update_progress(3)
    assert percentages == [75]


def test_reused_worker_thread_is_not_cancelled_by_previous_run():
    def check_and_return_item(item):
        check_cancelled()
        return item

    Threads(8).run(time.sleep, [0.01] * 8)
    assert list(Threads(4).stream(check_and_return_item, range(20))) == list(range(20))
