"""The tests that SciPy installs for its solvers, pointed at ours."""

import subprocess
import sys

import pytest

# Dense matrices are converted, or we would pass them back to SciPy.
POINTED_AT_OURS = """
import functools, sys, numpy as np, pytest, scipy.sparse as sp, sparsepath.linalg
from scipy._lib import _array_api
from scipy.sparse.linalg import _isolve
from sparsepath.graph import presets

def pointed(solve):
    @functools.wraps(solve)
    def converting(A, *arguments, **options):
        if isinstance(A, np.ndarray) or sp.issparse(A):
            A = sp.csr_array(A)
            plan = presets(A.dtype.name if A.dtype.kind in "fc" else "float64")["csr_scalar"]
            A = sparsepath.build(A, plan) if sys.argv[1] == "operator" else A
        return solve(A, *arguments, **options)
    return converting

for name in sparsepath.linalg.__all__:
    ours = pointed(getattr(sparsepath.linalg, name))
    marks = _array_api.xp_capabilities_table  # SciPy's tests look solvers up here.
    marks[ours] = marks.get(getattr(_isolve, name))
    setattr(_isolve, name, ours)
others = "bicg- or bicg] or cgs] or gcrotmk or lgmres or minres or qmr or test_show"
arguments = "-q -p no:cacheprovider --pyargs scipy.sparse.linalg._isolve.tests.test_iterative"
sys.exit(pytest.main([*arguments.split(), "-k", f"not ({others})"]))
"""


@pytest.mark.parametrize("form", ["operator", "plain"])
def test_scipys_own_tests_pass(form, tmp_path):
    command = sys.executable, "-c", POINTED_AT_OURS, form
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout[-5000:] + finished.stderr
