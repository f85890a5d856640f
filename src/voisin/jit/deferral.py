"""The budgets within which small jobs run on slower code, instead of waiting for Numba.

A budget is spent once per process, so a process that keeps working soon compiles what it uses.
"""

import os
import sys
from dataclasses import dataclass


@dataclass
class Budget:
    """The estimated nanoseconds that a process may still spend on slower code."""

    nanoseconds: float

    def can_spend(self, nanoseconds: float) -> bool:
        """Return whether `nanoseconds` is within the budget."""
        return nanoseconds <= self.nanoseconds

    def try_spend(self, nanoseconds: float) -> bool:
        """Deduct `nanoseconds` and return True, unless that would exceed the budget."""
        if not self.can_spend(nanoseconds):
            return False
        self.nanoseconds -= nanoseconds
        return True


interpreter_budget = Budget(2.5e8)
"""For interpreted kernel calls. Importing Numba and loading cached kernels takes about as long."""
fallback_budget = Budget(2.5e8)
"""For a slower algorithm, in place of one whose kernels would take seconds to compile."""

_is_process_short_lived = False


def mark_process_short_lived() -> None:
    """Declare that this process runs one command, so that interpreting is preferred even to cached code."""
    global _is_process_short_lived
    _is_process_short_lived = True


def should_avoid_numba_import() -> bool:
    """Return whether this is a short-lived process that has not yet paid for importing Numba."""
    return _is_process_short_lived and "numba" not in sys.modules


def is_jit_disabled() -> bool:
    """Return whether `NUMBA_DISABLE_JIT` is set, in which case every kernel is interpreted."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
