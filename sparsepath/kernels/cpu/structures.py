"""The structures that Python and the machine code share. Both sides name their fields from here."""

import ctypes
from ctypes import c_bool, c_char, c_double, c_int32, c_int64, c_void_p

SEAT_BYTES = 256
"""No two seats share a cache line, or a pair of lines that the hardware fetches together."""


class Call(ctypes.Structure):
    """What a tile function is told about the call that it serves."""

    _fields_ = (
        ("x", c_void_p),
        ("y", c_void_p),
        ("scratch", c_void_p),  # Memory that the phases of this call share.
        ("workspace", c_void_p),  # Memory that this thread has to itself.
        ("alpha_real", c_double),
        ("alpha_imag", c_double),
        ("beta_real", c_double),
        ("beta_imag", c_double),
        ("width", c_int64),  # The number of vectors in x and y, if the program takes any number.
    )


class Tile(ctypes.Structure):
    """The call `function(arrays, call, first, stop)`."""

    _fields_ = (
        ("function", c_void_p),
        ("arrays", c_void_p),
        ("first", c_int64),
        ("stop", c_int64),
    )


class Phase(ctypes.Structure):
    _fields_ = (
        ("tiles", c_void_p),
        ("tile_count", c_int64),
        ("shares", c_void_p),  # Thread t starts on the tiles from shares[t] to shares[t + 1].
        ("threads", c_int64),
        ("is_short", c_bool),
        ("x_offset", c_int64),  # Where in the scratch memory x lies, or -1 for the caller's x.
        ("y_offset", c_int64),
    )


class Program(ctypes.Structure):
    _fields_ = (
        ("pool", c_void_p),
        ("array_type", c_void_p),
        ("dtype", c_void_p),
        ("scalar_types", c_void_p),
        ("x_length", c_int64),
        ("y_length", c_int64),
        ("itemsize", c_int64),
        ("any_width", c_bool),
        ("phases", c_void_p),
        ("phase_count", c_int64),
        ("threads", c_int64),
        ("may_borrow", c_bool),
        ("keeps_gil", c_bool),
        ("memory_bytes", c_int64),  # The scratch memory, and then a workspace for each thread.
        ("scratch_bytes", c_int64),
        ("workspace_bytes", c_int64),
        ("memory", c_void_p),  # Null while a call uses it. Other calls then allocate their own.
        ("alternates", c_int64),
        ("last_direction", c_void_p),  # The direction to reverse: its own, or the pool's.
        ("direction", c_int64),  # Of its last call: 1 is backwards.
    )


class Seat(ctypes.Structure):
    """Where one thread finds its job."""

    _fields_ = (
        ("state", c_int64),
        ("unclaimed", c_int64),  # A range of tiles, as stop << 32 | first.
        ("tiles", c_void_p),
        ("threads", c_int32),
        ("backwards", c_bool),
        ("keeps_share", c_bool),
        ("all_came", c_bool),  # In the caller's seat: no job of the last phase was taken back.
        ("call", Call),
        ("number", c_int64),
        ("lock", c_void_p),  # A worker sleeps on it. A borrowed thread has none.
        ("pool", c_void_p),
        ("thread", c_int64),  # The `pthread_t` that last answered a roll call here.
        ("padding", c_char * (SEAT_BYTES - 64 - ctypes.sizeof(Call))),
    )


class Pool(ctypes.Structure):
    _fields_ = (
        ("state", c_int64),
        ("direction", c_int64),  # Of the last call of any program.
        ("seats", c_void_p),
        ("threads", c_int64),  # The caller, and the workers that have been started.
        ("review", c_void_p),  # The Python function `Runtime._review`.
        ("next_review", c_int64),  # Times are nanoseconds of the monotonic clock.
        ("read_clock", c_void_p),
        ("lender", c_void_p),  # The `gotoblas_pthread` to borrow threads from, or null.
        ("lender_threads", c_int64),
        ("borrowed_seats", c_void_p),
        ("borrowed_time", c_int64),
        ("working_time", c_int64),  # The part of the borrowed time that the caller ran tiles.
        ("program", c_void_p),  # The call that the borrowed threads serve.
        ("call", c_void_p),
        ("backwards", c_int64),
    )


class Object(ctypes.Structure):
    """CPython's PyObject."""

    _fields_ = (("counts", c_char * (object.__basicsize__ - 8)), ("type", c_void_p))


class Array(ctypes.Structure):
    """NumPy's PyArrayObject."""

    _fields_ = (
        ("object", Object),
        ("data", c_void_p),
        ("ndim", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    )


STRUCTURES = {
    kind.__name__: kind for kind in (Call, Tile, Phase, Program, Seat, Pool, Object, Array)
}
_LLVM_TYPES = {c_void_p: "ptr", c_bool: "i1", c_int64: "i64", c_int32: "i32", c_double: "double"}


def field(structure: type[ctypes.Structure], name: str) -> tuple[int, str]:
    """A field's offset in bytes, and its LLVM type. That of a nested structure is empty."""
    kind = next(entry[1] for entry in structure._fields_ if entry[0] == name)
    return getattr(structure, name).offset, _LLVM_TYPES.get(kind, "")
