"""What a process pays only once for a kind of kernel: imports, and the first compilation."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsepath.accelerated.ledger import PROCESS
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY, SEARCH, Kind
from sparsepath.system.forks import delay_forks
from sparsepath.system.interrupts import interrupts_held, remembering_interrupts

IMPORTS: dict[int, dict[str, float]] = {
    SCIPY: {},
    CSR: {"llvmlite.binding": 0.018, "sparsepath.kernels.cpu.csr": 0.007},
    PLAN: {"sparsepath.accelerated.planned": 0.05, "sparsepath.system.dispatchers": 0.15},
    SEARCH: {"sparsepath.tuner.search": 0.4},
}
"""The modules that each step needs, with the seconds that they take to import."""
STARTING = {SCIPY: 0.0, CSR: 0.005, PLAN: 0.15, SEARCH: 0.0}
"""The seconds to load the pool's runtime, and for Numba to load its stored code."""
KERNEL_SECONDS = 0.003
"""To generate one kernel and load its stored code."""
COLD_SECONDS = {CSR: 0.02, PLAN: 4.0}
"""To compile, the first time after installing, the code that a step otherwise loads."""
COLD_SHARE = 0.25
"""That code serves all later jobs too, so a job need earn only this share of what it pays."""
FUNCTION_SECONDS = 1.0
"""The most that Numba takes for one function."""


class Need(NamedTuple):
    level: int
    kind: Kind
    values: np.dtype


class _Postponed(BaseException):
    """It passes the handlers with which the tuner survives a plan that cannot be built."""


def is_due(need: Need, cost: float, forgone: float, foreseen: float) -> bool:
    """Whether to take a step that a matrix has earned, and that costs it `cost`.

    Until the process is prepared for it, all matrices that wait for such a step earn that together.
    It would have saved `forgone` since the last call. A solver expects `foreseen` besides.
    """
    if need.level == SCIPY or need in PROCESS.prepared:
        return _may_spend(need, cost)
    PROCESS.forgone[need.level] += forgone

    def is_earned(cold: float) -> bool:
        earned = PROCESS.forgone[need.level] + foreseen
        return earned >= seconds + COLD_SHARE * cold and _may_spend(need, seconds + cold + cost)

    seconds = _seconds_to_prepare(need)
    return is_earned(0.0) and is_earned(_cold_seconds(need.level))


def pay_for(need: Need, cost: float, climb: Callable[[], Any]) -> bool:
    """Load what is needed and climb. Stops where a part costs so much that the rest must wait."""
    with remembering_interrupts(), delay_forks, np.errstate(all="ignore"):
        for module in _missing(need.level):
            with PROCESS.paying(), interrupts_held():
                importlib.import_module(module)
            if not _may_spend(need, _seconds_to_prepare(need) + cost):
                return False
        try:
            with (
                PROCESS.paying(),
                interrupts_held(),  # llvmlite is not safe to interrupt while it hands objects over.
                _numba_guarded() if need.level >= PLAN else contextlib.nullcontext(),
            ):
                climb()
        except _Postponed:
            PROCESS.prepared.discard(need)
            PROCESS.forgone[need.level] = -FUNCTION_SECONDS
            return False
    if need not in PROCESS.prepared:
        PROCESS.forgone[need.level] -= KERNEL_SECONDS
        PROCESS.prepared |= {need, need.level}
    return True


def _may_spend(need: Need, seconds: float) -> bool:
    """Copying a large matrix can overdraw the ledger. Plain CSR then repays sooner than waiting.

    Only the first transpose is made on such credit, since one for each matrix could add up.
    """
    is_bounded = not need.kind.transposed or CSR not in PROCESS.prepared
    repays = need.level == CSR and is_bounded and PROCESS.balance < -seconds / 2
    return repays or PROCESS.affords(seconds)


def _missing(level: int) -> dict[str, float]:
    return {name: seconds for name, seconds in IMPORTS[level].items() if name not in sys.modules}


def _seconds_to_prepare(need: Need) -> float:
    starting = 0.0 if need.level in PROCESS.prepared else STARTING[need.level]
    kernels = 1 if need.kind.has_contiguous_rows else 2
    return sum(_missing(need.level).values()) + starting + kernels * KERNEL_SECONDS


def _cold_seconds(level: int) -> float:
    if level not in COLD_SECONDS or (level == CSR and CSR in PROCESS.prepared):
        return 0.0
    from sparsepath.system.code_cache import KERNELS, NUMBA_LOOPS, is_warm

    return 0.0 if is_warm(*(KERNELS if level == CSR else NUMBA_LOOPS)) else COLD_SECONDS[level]


def _numba_guarded() -> contextlib.AbstractContextManager[Any]:
    """Stops before a compilation that the ledger cannot pay for. Numba keeps those that ended."""
    from numba.core import event, registry

    thread, deadline = threading.get_ident(), PROCESS.clock() + PROCESS.balance - FUNCTION_SECONDS

    class Guard(event.Listener):
        def on_start(self, started: Any) -> None:
            if threading.get_ident() == thread and PROCESS.clock() > deadline:
                raise _Postponed

        def on_end(self, ended: Any) -> None:
            pass

    with interrupts_held():
        registry.cpu_target.target_context.refresh()  # It imports the rest of Numba.
    return event.install_listener("numba:compile", Guard())
