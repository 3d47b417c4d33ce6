"""A CPU program as a small C library: its kernels in assembly, and its phases as tables."""

import ctypes
import re
import string
from importlib import resources

import numpy as np

from sparsepath.kernels.cpu.jit import assembly
from sparsepath.kernels.cpu.phases import CACHE_LINE, SYMBOL
from sparsepath.kernels.cpu.program import layout_program
from sparsepath.kernels.cpu.structures import Call
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.memory import Array

_SCALARS = {"f": "float", "d": "double", "F": "float _Complex", "D": "double _Complex"}
_FIELD_TYPES = {ctypes.c_void_p: "void *", ctypes.c_double: "double ", ctypes.c_int64: "int64_t "}


def c_files(layout: Layout, flops: int) -> tuple[dict[str, str], dict[str, Array]]:
    """The sources and the arrays, by name."""
    program = layout_program(layout, Variant(layout.dtype))
    texts: dict[str, str] = {}
    arrays: dict[str, Array] = {}
    names, tiles, phases = [], [], []
    for number, phase in enumerate(program.phases):
        calls = []
        for at, routine in enumerate(phase.routines):
            band = re.search(r"%(band\d+)_", routine.source)  # Its arrays are named for it.
            name = band[1] if band else f"phase{number}_{at}"
            name += f"_{number}_{at}" * (name in names)
            names.append(name)
            texts[f"{name}.ll"] = routine.source.replace(f"@{SYMBOL}(", f"@{name}_{SYMBOL}(")
            texts[f"{name}.s"] = assembly(texts[f"{name}.ll"], layout.device)
            calls.append(f"{name}_{SYMBOL}, {len(arrays)}")
            arrays |= {f"{name}_array{place}": a for place, a in enumerate(routine.arrays)}
        rows = [f"    {{{calls[at]}, {first}, {stop}}}," for at, first, stop in phase.tiles]
        tiles += [f"static const struct tile tiles{number}[] = {{", *(rows or ["    {0},"]), "};"]
        shares = ", ".join(map(str, phase.shares))
        x, y = (-1 if offset is None else offset for offset in (phase.x_offset, phase.y_offset))
        phases.append(f"    {{tiles{number}, {phase.threads}, {{{shares}}}, {x}, {y}}},")
    facts = {
        "rows": program.y_length,
        "columns": program.x_length,
        "scalar": _SCALARS[layout.dtype.char],
        "wide_scalar": _SCALARS[np.result_type(layout.dtype, np.float64).char],
        "flops": float(flops),
        "processor": layout.device.architecture,
        "objects": " ".join(f"{name}.o" for name in names),
        "threads": max(phase.threads for phase in program.phases),
        "array_count": len(arrays),
        "phase_count": len(phases),
        "scratch_bytes": program.scratch_bytes + -program.scratch_bytes % CACHE_LINE,
        "workspace_bytes": program.workspace_bytes,
        "alternates": int(program.alternates),
        "call_fields": "\n".join(f"  {_FIELD_TYPES[f[1]]}{f[0]};" for f in Call._fields_),
        "kernels": "\n".join(f"kernel {name}_{SYMBOL};" for name in names),
        "files": "\n".join(
            [*(f'    {{"{name}", {a.nbytes}}},' for name, a in arrays.items()), "    {NULL, 0},"]
        ),
        "tiles": "\n".join(tiles),
        "phases": "\n".join(phases),
    }
    for name in ("spmv.h", "spmv.c", "main.c", "Makefile"):
        template = resources.files(__package__).joinpath(f"templates/{name}").read_text()
        texts[name] = string.Template(template).substitute(facts)
    return texts, arrays
