"""Writing a plan's kernel and arrays to a folder, for reading or for use outside Python."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.cpu.jit import assembly
from sparsepath.kernels.cpu.program import kernels
from sparsepath.kernels.cuda.generator import generate, template
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.device import Device
from sparsepath.system.memory import Array
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.predict import predict
from sparsepath.tuner.space import Space
from sparsepath.tuner.verify import Reference


def export(matrix: sp.csr_array, plan: Plan | None, device: Device, folder: Path) -> list[Path]:
    """Without a plan, the predicted one is taken. Returns the files that were written."""
    plan = plan or predict(Space(matrix, device), Estimator(matrix, device))[0]
    layout = lower(plan, Partitioner(matrix, device))
    texts, arrays = (
        _cuda_files(layout, matrix) if device.kind == "cuda" else (_cpu_files(layout), {})
    )
    folder.mkdir(parents=True, exist_ok=True)
    plan.save(folder / "plan.json")
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name, array in arrays.items():
        array.tofile(folder / f"{name}.bin")
    return [folder / name for name in ("plan.json", *texts, *(f"{name}.bin" for name in arrays))]


def _cpu_files(layout: Layout) -> dict[str, str]:
    names = [band.fields.prefix for band in layout.bands] + [layout.fixup.prefix]
    texts = {}
    for name, kernel in zip(names, kernels(layout, Variant(layout.dtype)), strict=False):
        texts[f"{name}.ll"] = kernel.text()
        texts[f"{name}.s"] = assembly(kernel.text(), layout.device)
    return texts


def _cuda_files(layout: Layout, matrix: sp.csr_array) -> tuple[dict[str, str], dict[str, Array]]:
    variant = Variant(layout.dtype)
    kernel, reference = generate(layout, variant), Reference(matrix, seed=0)
    host = template("main.cpp").substitute(
        architecture=layout.device.architecture,
        real="float" if variant.real == np.float32 else "double",
        rows=layout.rows,
        columns=layout.columns,
        row_reals=variant.row_reals,
        partials=layout.partials,
        split_rows=layout.split_rows,
        flops=2 * matrix.nnz * variant.row_reals**2,
        blocks=kernel.blocks,
        threads=kernel.threads,
        arrays="\n".join(
            f'      upload(load<char>(folder, "{name}", {array.nbytes})),'
            for name, array in kernel.arrays.items()
        ),
    )
    vectors = {"x": reference.x, "expected": reference.expected, "allowed": reference.allowed}
    return {"kernel.cu": kernel.source, "main.cpp": host}, kernel.arrays | vectors
