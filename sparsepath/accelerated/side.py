"""One kind of product with a matrix, and its climb from SciPy's kernel to faster ones.

A step is taken once two things hold. It would have saved its cost by now, so it should do so again
if the job goes on as long. And the ledger affords it, in case the job stops at once.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sparsepath.accelerated import loading
from sparsepath.accelerated.contents import Contents
from sparsepath.accelerated.ledger import PROCESS
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY, SEARCH, CsrStep, Kind, ScipyStep, Step
from sparsepath.system.memory import Array

if TYPE_CHECKING:
    from sparsepath.graph import Plan

REVIEW_SECONDS = 0.001
"""Products are booked in windows of this length, beside which a review costs little."""
GAINS = {CSR: 0.55, PLAN: 0.35, SEARCH: 1.0}
"""The credit for each second of the step below. Plain CSR saves about this share. A plan saves
more, but most jobs end before they have gone on as long again. Once it runs, it saves its own time.
"""
SEARCH_SHARE = 0.1
"""A search gains a few percent, so it gets only this share of what the plan saves."""
MOST_SAVED = 4
"""A product is believed to save at most this many times its time. SciPy's may have run cold."""

# Costs, in SciPy's products with one vector.
VERIFYING, TRANSPOSING, PLANNING, UPDATING, APPROXIMATING = 2, 5, 40, 4, 30
LEAST_SECONDS_PER_NONZERO = 5e-10
"""For that product, where only blocks have been timed."""
BINDING_SECONDS = 5e-4
"""What any step costs, however small the matrix."""
MOST_CREDIT_KEPT = 4
"""After the arrays were handed out, credit is kept for this many repairs of the kernels."""


class Side:
    def __init__(self, contents: Contents, kind: Kind) -> None:
        self.contents, self.kind = contents, kind
        self._steps: dict[int, Any] = {SCIPY: ScipyStep(contents, kind)}
        self._choice: tuple[object, Step] = contents.visit, self._steps[SCIPY]
        self._calls, self._seconds = 0, 0.0
        self._credit = 0.0
        """What the next step would have saved so far, less what has been paid out of that."""
        self._highest = kind.highest_step if contents.suits_kernels else SCIPY

    @property
    def kernel(self) -> Any:
        """None while the product is SciPy's, and then a `CsrProduct` or a `Product`."""
        return self.step.kernel

    @property
    def run(self) -> Callable[[Any, Any, Any, Any], bool] | None:
        """The kernel's `run(x, y, alpha, beta)` for one vector."""
        return self.step.run

    @property
    def plan(self) -> Plan | None:
        step = self._steps.get(PLAN)
        return step.kernel.plan if step and not step.lost else None

    @property
    def step(self) -> Step:
        visit, step = self._choice
        if visit is self.contents.visit:
            return step
        if self.kind.transposed or CSR in self._steps:  # The next step is built from a snapshot.
            repair = (VERIFYING + UPDATING) * self._unit() + BINDING_SECONDS
            if self._has_stale_step():
                self._credit = min(self._credit, MOST_CREDIT_KEPT * repair)
            self._credit = max(0.0, self._credit - repair / 2)
        return self._choose()

    def multiply(self, x: Array) -> Array:
        """It climbs before a product and not after, so that no step is wasted on a job's end."""
        if self._seconds >= REVIEW_SECONDS:
            self._review()
        step, clock = self.step, PROCESS.clock
        started = clock()
        y = step.multiply(x)
        self._seconds += clock() - started
        self._calls += 1
        return y

    def record(self, seconds: float) -> None:
        """Book a product that the caller ran on `run`, and climb if that is due."""
        self._seconds += seconds
        self._calls += 1
        if self._seconds >= REVIEW_SECONDS:
            self._review()

    def start_on(self, plan: Plan) -> None:
        from sparsepath.accelerated.planned import PlanStep

        if self._highest > CSR and (snapshot := self.contents.verify()):
            self._steps[PLAN] = PlanStep.build(snapshot, self.kind, self.contents.options, plan)
            self._highest = PLAN
            self._choose()

    def moved_to(self, contents: Contents) -> Side:
        """The side for a matrix with other arrays. It takes the plan's layout, to refill it."""
        side = Side(contents, self.kind)
        side._credit = self._credit
        if step := self._steps.pop(PLAN, None):
            side._steps[PLAN] = step
        self._choose()
        return side

    def _choose(self) -> Step:
        """The highest step that is not stale, and has not proved slower than one below."""
        visit, snapshot = self.contents.visit, self.contents.snapshot
        if (old := self._steps[SCIPY]).original is not None and self.contents.original is None:
            self._book()
            self._steps[SCIPY] = new = ScipyStep(self.contents, self.kind)
            new.seconds = old.seconds / new.users_share
        steps = self._steps.copy().values()
        usable = [step for step in steps if step.snapshot in (None, snapshot) and not step.lost]
        step = max(usable, key=lambda step: step.level)
        if step is not self._choice[1]:
            self._book()
        self._choice = visit, step
        return step

    def _has_stale_step(self) -> bool:
        snapshots = (step.snapshot for step in self._steps.copy().values() if not step.lost)
        return any(snapshot not in (None, self.contents.snapshot) for snapshot in snapshots)

    def _unit(self) -> float:
        """The seconds of SciPy's product with one vector."""
        timed = self._steps[SCIPY].seconds / max(1, self.kind.columns)
        least = LEAST_SECONDS_PER_NONZERO * self.contents.arrays[0].size
        return max(timed, least) if timed < math.inf else least

    def _book(self) -> float:
        """Close the window. Returns what the next step would have saved in it."""
        calls, seconds, step = self._calls, self._seconds, self._choice[1]
        self._calls, self._seconds = 0, 0.0
        if not calls:
            return 0.0
        below = (other.seconds for other in self._steps.copy().values() if other.level < step.level)
        step.note(seconds / calls, min(below, default=math.inf))
        lowest = self._steps[SCIPY]
        saved = calls * lowest.users_share * lowest.seconds - seconds
        is_known = (step.level > SCIPY or step.users_share < 1) and saved < math.inf
        PROCESS.record(seconds, min(saved, MOST_SAVED * seconds) * is_known)
        forgone = GAINS[step.level + 1] * seconds
        self._credit += forgone
        return forgone

    def _review(self) -> None:
        forgone = self._book()
        level = self._choose().level + 1
        while level in self._steps and self._steps[level].lost:
            level += 1
        if level > self._highest:
            return
        contents, unit = self.contents, self._unit()
        needs_snapshot = level > CSR or self.kind.transposed
        if contents.snapshot is None and self._has_stale_step() and contents.is_private():
            self._try(VERIFYING * unit, contents.verify)
        elif not needs_snapshot or contents.snapshot or contents.is_private():
            cost, climb = self._next_step(level, unit)
            self._try(cost + BINDING_SECONDS, climb, level, forgone)

    def _next_step(self, level: int, unit: float) -> tuple[float, Callable[[], Any]]:
        verifying = 0 if self.contents.snapshot else VERIFYING
        if level == CSR:
            return self.kind.transposed * (verifying + TRANSPOSING) * unit, self._climb_to_csr
        if level == PLAN:
            cost = UPDATING if PLAN in self._steps else PLANNING
            cost += APPROXIMATING if self.contents.options.tolerance else 0
            return (verifying + cost) * unit, self._climb_to_plan
        return self._steps[PLAN].search_seconds, self._search

    def _try(
        self, cost: float, climb: Callable[[], Any], level: int = SCIPY, forgone: float = 0.0
    ) -> None:
        foreseen = GAINS.get(level, 0.0) * PROCESS.foreseen
        price = cost / SEARCH_SHARE if level == SEARCH else cost
        if self._credit + foreseen < price:
            return
        need = loading.Need(level, self.kind, self.contents.matrix.dtype)
        if not loading.is_due(need, cost, forgone, foreseen):
            return
        # Other threads now find no credit, and go on with their products.
        credit, self._credit = self._credit, -math.inf
        try:
            if loading.pay_for(need, cost, climb):
                credit -= price
        except ImportError, MemoryError, ValueError:
            # Numba is switched off, or the matrix is past a limit. The current step still works.
            self._highest = max(SCIPY, level - 1)
        finally:
            self._credit = credit
        self._choose()

    def _climb_to_csr(self) -> None:
        contents = self.contents
        if not self.kind.transposed:
            self._steps[CSR] = CsrStep(contents.matrix, self.kind, contents.options, None)
        elif snapshot := contents.verify():
            self._steps[CSR] = CsrStep(snapshot.transpose, self.kind, contents.options, snapshot)

    def _climb_to_plan(self) -> None:
        from sparsepath.accelerated.planned import PlanStep

        if snapshot := self.contents.verify():
            stale = self._steps.get(PLAN)
            self._steps[PLAN] = PlanStep.build(snapshot, self.kind, self.contents.options, stale)

    def _search(self) -> None:
        self._steps[PLAN] = self._steps[PLAN].searched()
