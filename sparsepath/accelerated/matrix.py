"""The matrix classes. They leave all but the products with dense arrays to SciPy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from sparsepath.accelerated.contents import ARRAY_NAMES, Contents, Options, arrays_of
from sparsepath.accelerated.side import Side
from sparsepath.accelerated.storage import Storage
from sparsepath.matrices.canonical import canonical, checked_copy, unchecked
from sparsepath.system.memory import Array

if TYPE_CHECKING:
    from sparsepath.graph import Plan

LEAST_DERIVED_NONZEROS = 50_000
"""A smaller result of arithmetic has SciPy's own class, whose other methods cost a little less."""


def side_of(A: Any, dtype: DTypeLike) -> Side:
    """The product of a sparse matrix with one vector. A plain one must not change meanwhile."""
    if isinstance(A, Accelerated):
        return A._storage.side(A.format == "csc", np.dtype(dtype))
    A = A if A.format == "csc" else A.tocsr()
    shape = A.shape[::-1] if A.format == "csc" else A.shape
    contents = Contents(arrays_of(A), shape, Options(), is_constant=True)
    return Storage(contents, {}).side(A.format == "csc", np.dtype(dtype))


class _HandedOut:
    """Hands an array out, and keeps it among the matrix's attributes until it is recalled.

    So a loop over `A.data[k]` is as fast as with SciPy's class.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, matrix: Any, owner: type) -> Any:
        if matrix is None:
            return self
        storage = matrix._storage
        array = vars(matrix)[self._name] = storage.hand_out(ARRAY_NAMES.index(self._name))
        storage.contents.holders[id(matrix)] = matrix
        return array


def _deriving(name: str) -> Callable[..., Any]:
    """One of SciPy's methods, with a large result accelerated too."""

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._derived(getattr(self._plain, name)(self, *arguments, **keywords))

    return method


def _deriving_from_the_right(name: str) -> Callable[..., Any]:
    """Likewise for `plain + self`. Python asks a subclass of the left operand's class first."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, self._plain):
            return self._derived(getattr(other, f"__{name}__")(self))
        return getattr(self._plain, f"__r{name}__")(self, other)

    return method


class Accelerated:
    """What the four classes add to SciPy's. A CSC one is the transpose of its CSR contents."""

    format: str
    maxprint: int
    sum_duplicates: Callable[[], None]
    _plain: Any
    _shape: tuple[int, ...]
    _transposed: bool
    _storage: Storage
    _is_derived = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        """SciPy makes its results and temporaries by calling an operand's class."""
        return cls._plain(*arguments, **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning `shape` in SciPy's old classes replaces the whole `__dict__`."""
        if name not in (*ARRAY_NAMES, "_shape", "__dict__"):
            object.__setattr__(self, name, value)
        elif value is not getattr(self, name):
            new: dict[str, Any] = vars(self) | dict(zip(ARRAY_NAMES, arrays_of(self), strict=True))
            new |= value if name == "__dict__" else {name: value}
            arrays = tuple(np.asarray(new.pop(name)) for name in ARRAY_NAMES)
            shape = new["_shape"][:: -1 if self._transposed else 1]
            new["_storage"] = self._storage.replaced(arrays, shape)
            object.__setattr__(self, "__dict__", new)

    data, indices, indptr = _HandedOut(), _HandedOut(), _HandedOut()
    _with_data, _binopt, _matmul_sparse, __getitem__, tocsr, tocsc = map(
        _deriving, ("_with_data", "_binopt", "_matmul_sparse", "__getitem__", "tocsr", "tocsc")
    )
    __radd__, __rsub__, __rmul__, __rmatmul__ = map(
        _deriving_from_the_right, ("add", "sub", "mul", "matmul")
    )

    def _derived(self, result: Any) -> Any:
        if type(result) in _CLASSES and result.ndim == 2 and result.nnz >= LEAST_DERIVED_NONZEROS:
            result = adopted(result, self._storage.contents.options._replace(tolerance=0.0))
            result._is_derived = True
        return result

    @property
    def plan(self) -> Plan | None:
        """The plan of the product with one vector, or None while that needs none."""
        return self._storage.side(self._transposed, self.dtype).plan

    def update_values(self, values: Any) -> None:
        """Take a matrix on the same pattern or a subset of it, or an array in the order of `data`.

        The plan is kept. If it raises, nothing has changed.
        """
        from sparsepath.matrices.updates import as_matrix, holds_exactly, values_on_pattern
        from sparsepath.matrices.values import same_pattern

        own = self._storage.contents.matrix
        new = values.T if sp.issparse(values) and self._transposed else as_matrix(values, own)
        if not holds_exactly(self.dtype, new):
            raise ValueError(
                f"{self.dtype} would round these {new.dtype} values: convert them first"
            )
        if new.format == "csr" and same_pattern(own, new):
            data = new.data
        else:
            data = values_on_pattern(pattern := canonical(own, copy=False), new, 1)
            if not same_pattern(own, pattern):
                self.has_sorted_indices = False
                self.sum_duplicates()
        self.data[: len(data)] = data

    def __matmul__(self, other: Any) -> Any:
        return self._multiply(other) if self._fits(other) else self._plain.__matmul__(self, other)

    def dot(self, other: Any) -> Any:
        return self._multiply(other) if self._fits(other) else self._plain.dot(self, other)

    def _fits(self, other: Any) -> bool:
        """Skipping SciPy's checks for such an operand pays for the ledger's bookkeeping."""
        return type(other) is np.ndarray and 0 < other.ndim < 3 and len(other) == self._shape[1]

    def _multiply(self, x: Array) -> Array:
        storage = self._storage
        if x.ndim == 1:
            side = storage.side(self._transposed, x.dtype)
        elif x.ndim > 2:
            return self._reader()._matmul_multivector(x)
        elif (columns := x.shape[1]) == 1:
            return self._multiply(x.ravel()).reshape(-1, 1)
        else:
            side = storage.side(self._transposed, x.dtype, columns, x.strides[1] == x.itemsize)
        y = side.multiply(x)
        # Another thread may have taken back the arrays that this copy had borrowed.
        return y if side.contents is storage.state[0] else self._multiply(x)

    _matmul_vector = _matmul_multivector = _multiply

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if copy or axes not in (None, (1, 0)):
            return self._plain.transpose(self, axes, copy)
        return self._sharing(_TRANSPOSES[type(self)], self._storage)

    def conjugate(self, copy: bool = True) -> Any:
        """SciPy's solvers multiply by `A.T.conj()`, which for a real matrix is a mere copy."""
        if copy and self.dtype.kind != "c" and (storage := self._storage.lent()):
            return self._sharing(type(self), storage)
        return self._plain.conjugate(self, copy)

    def _sharing(self, cls: Any, storage: Storage) -> Any:
        matrix: Any = object.__new__(cls)
        shape = self._shape if cls is type(self) else self._shape[::-1]
        vars(matrix).update(
            _storage=storage, _shape=shape, _is_derived=self._is_derived, maxprint=self.maxprint
        )
        return matrix

    # These only read, so they need not hand the arrays out.

    @property
    def dtype(self) -> np.dtype:
        return self._storage.state[0].arrays[0].dtype

    @dtype.setter
    def dtype(self, dtype: DTypeLike) -> None:
        self.data = self.data.view(dtype)

    def _getnnz(self, axis: int | None = None) -> Any:
        if axis is None:
            return int(self._storage.state[0].arrays[2][-1])
        return self._reader()._getnnz(axis)

    def diagonal(self, k: int = 0) -> Any:
        return self._reader().diagonal(k)

    def _reader(self) -> Any:
        return unchecked(self._plain, arrays_of(self._storage.contents.matrix), self._shape)

    def __copy__(self) -> Any:
        matrix = self._sharing(type(self), self._storage)
        vars(matrix).update(_other_attributes(self))
        return matrix

    def __reduce__(self) -> tuple[Any, ...]:
        """Kernels are not pickled. A result of arithmetic is pickled as SciPy's own class."""
        plain = unchecked(self._plain, arrays_of(self), self._shape)
        own = _other_attributes(self)
        if self._is_derived:
            return self._plain, (plain,), own
        options = self._storage.contents.options
        return _restored, (plain, options.threads, options.tolerance), own


class AcceleratedArray(Accelerated, sp.csr_array):
    _plain, _transposed = sp.csr_array, False


class AcceleratedMatrix(Accelerated, sp.csr_matrix):
    _plain, _transposed = sp.csr_matrix, False


class TransposedArray(Accelerated, sp.csc_array):
    _plain, _transposed = sp.csc_array, True


class TransposedMatrix(Accelerated, sp.csc_matrix):
    _plain, _transposed = sp.csc_matrix, True


_TRANSPOSES: dict[Any, Any] = {
    AcceleratedArray: TransposedArray,
    AcceleratedMatrix: TransposedMatrix,
}
_TRANSPOSES |= {transposed: cls for cls, transposed in _TRANSPOSES.items()}
_CLASSES = {cls._plain: cls for cls in _TRANSPOSES}


def adopted(plain: Any, options: Options) -> Any:
    """An accelerated matrix on the arrays of a plain one."""
    matrix: Any = object.__new__(_CLASSES[type(plain)])
    shape = plain.shape[::-1] if matrix._transposed else plain.shape
    storage = Storage(Contents(arrays_of(plain), shape, options), {})
    vars(matrix).update(_other_attributes(plain), _shape=plain.shape, _storage=storage)
    return matrix


def _other_attributes(matrix: Any) -> dict[str, Any]:
    """SciPy's flags, and whatever a library such as PyAMG has attached."""
    ours = (*ARRAY_NAMES, "_shape", "_storage", "_is_derived")
    return {name: value for name, value in vars(matrix).copy().items() if name not in ours}


def _restored(plain: Any, threads: int | None, tolerance: float) -> Any:
    """Unpickled arrays may be read-only or shared, so they are copied."""
    if plain.format == "csc":
        return _restored(plain.T, threads, tolerance).T
    return adopted(checked_copy(plain, threads), Options(threads, tolerance))
