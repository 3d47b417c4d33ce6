"""A strategy of your own. Run this file, or pass it to a command: --plugin own_strategy.py"""

from dataclasses import dataclass, replace

import numpy as np

import sparsepath
from sparsepath.matrices import gallery
from sparsepath.strategies import Stage, Strategy, register, whole


@register
@dataclass(frozen=True)
class GroupRows(Strategy):
    """Puts rows together whose last columns fall in the same `width` columns of x."""

    name = "group_rows"
    stage = Stage.ORDER
    width: int = whole()

    @classmethod
    def choices(cls, context):
        return {"width": (64, 512, 4096)}

    @classmethod
    def promising(cls, context):
        return context.matrix.nnz > 0

    def apply(self, trunk):
        last = trunk.matrix.indices[trunk.matrix.indptr[trunk.order + 1] - 1]
        return replace(trunk, order=trunk.order[np.argsort(last // self.width, kind="stable")])


if __name__ == "__main__":
    trials = []
    sparsepath.tune(gallery.power_law(5_000), trials=25, progress=trials.append)
    for trial in trials:
        if "group_rows" in trial.plan.names:
            print(f"{trial.seconds * 1e6:.1f} us: {trial.plan}")
