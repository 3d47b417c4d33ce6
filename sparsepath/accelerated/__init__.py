"""`accelerate`: a SciPy matrix whose products move to faster kernels as they pay for them."""

import scipy.sparse  # noqa: F401  The job needs it in any case, so it is not booked as set-up.

from sparsepath.accelerated.ledger import PROCESS

with PROCESS.paying():
    from sparsepath.accelerated.matrix import accelerate

__all__ = ["accelerate"]
