"""A stand-in for `cupyx.scipy.sparse.linalg`."""


class LinearOperator:
    """CuPy's solvers keep all the methods of an operator only if it is of this class."""
