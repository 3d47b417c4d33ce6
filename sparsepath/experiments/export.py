"""Writing a plan's kernel and arrays to a folder, for reading or for use outside Python."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.experiments.c_program import c_files
from sparsepath.graph import Plan
from sparsepath.kernels.cuda.generator import generate, template
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.device import Device
from sparsepath.system.files import write_whole
from sparsepath.system.memory import Array
from sparsepath.tuner.predict import predicted_plan
from sparsepath.tuner.verify import Reference

CHECKSUMS = "sparsepath.sha256"
"""Lists what an export wrote, as `sha256sum` does. The next one may replace only that."""


def export(matrix: sp.csr_array, plan: Plan | None, device: Device, folder: Path) -> list[Path]:
    """Without a plan, the predicted one is taken. Returns the files that were written."""
    plan = plan or predicted_plan(matrix, device)
    layout = lower(plan, Partitioner(matrix, device))
    flops = 2 * matrix.nnz * Variant(layout.dtype).row_reals ** 2
    texts, arrays = (_cuda_files if device.kind == "cuda" else c_files)(layout, flops)
    reference = Reference(matrix, seed=0)
    arrays |= {"x": reference.x, "expected": reference.expected, "allowed": reference.allowed}
    contents = {name: memoryview(text.encode()) for name, text in texts.items()}
    contents |= {f"{name}.bin": np.ravel(a).view(np.uint8).data for name, a in arrays.items()}
    _write_folder(folder, plan, contents)
    return [folder / name for name in ("plan.json", *contents, CHECKSUMS)]


def _write_folder(folder: Path, plan: Plan, contents: dict[str, memoryview]) -> None:
    """Write nothing if that would replace another plan, or a file that is not an export's own."""
    plan_file, checksums = folder / "plan.json", folder / CHECKSUMS
    has_plan = os.path.lexists(plan_file)
    if has_plan and Plan.load(plan_file) != plan:
        raise ValueError(
            f"{plan_file}: it holds a different plan; export that one with --plan, "
            "or choose another folder"
        )
    lines = {name: _checksum_line(hashlib.sha256(data), name) for name, data in contents.items()}
    earlier = checksums.read_text(errors="replace").splitlines() if checksums.exists() else []
    for name, line in lines.items():
        if os.path.lexists(folder / name):
            with (folder / name).open("rb") as file:
                found = _checksum_line(hashlib.file_digest(file, "sha256"), name)
            if found != line and found not in earlier:
                raise ValueError(
                    f"{folder / name}: the file exists and is not as an export left it; "
                    "remove it or choose another folder"
                )
    folder.mkdir(parents=True, exist_ok=True)
    if not has_plan:
        plan.save(plan_file)
    for name, data in contents.items():
        write_whole(folder / name, data)
    others = [line for line in earlier if line.partition("  ")[2] not in lines]
    write_whole(checksums, "".join(f"{line}\n" for line in (*others, *lines.values())))


def _checksum_line(digest: Any, name: str) -> str:
    return f"{digest.hexdigest()}  {name}"


def _cuda_files(layout: Layout, flops: int) -> tuple[dict[str, str], dict[str, Array]]:
    variant = Variant(layout.dtype)
    kernel = generate(layout, variant)
    host = template("main.cpp").substitute(
        architecture=layout.device.architecture,
        real="float" if variant.real == np.float32 else "double",
        rows=layout.rows,
        columns=layout.columns,
        row_reals=variant.row_reals,
        partials=layout.partials,
        split_rows=layout.split_rows,
        flops=flops,
        blocks=kernel.blocks,
        threads=kernel.threads,
        arrays="\n".join(
            f'      upload(load<char>(folder, "{name}", {array.nbytes})),'
            for name, array in kernel.arrays.items()
        ),
    )
    return {"kernel.cu": kernel.source, "main.cpp": host}, dict(kernel.arrays)
