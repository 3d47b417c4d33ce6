"""`op @ X` from 2 to 256 columns, in C and Fortran order, beside SciPy and MKL.

    python -m benchmarks.blocks [MATRIX_FILE ...] [--columns 2 8 64]

MKL writes into a Y that it keeps, while SciPy and `op @ X` allocate theirs.
"""

import argparse
import statistics

import numpy as np

import sparsepath
from benchmarks import cpu_peers, sets
from benchmarks.method import check, race, random_like
from benchmarks.tables import markdown

COLUMNS = (2, 3, 4, 7, 8, 16, 33, 64, 130, 256)


def measure(matrix, op, count, order, rounds):
    """Our speed over the best peer's, and over SciPy's."""
    x = random_like(matrix, matrix.shape[1], count, order=order)
    check("op @ X", matrix, x, op @ x)
    calls, _ = cpu_peers.peers(matrix, x, np.empty((matrix.shape[0], count), x.dtype, order))
    seconds = race({**calls, "ours": lambda: op @ x}, rounds)
    ours = seconds.pop("ours")
    return min(seconds.values()) / ours, seconds["SciPy"] / ours


def table(matrices, columns=COLUMNS, rounds=3):
    lines, ratios = [], []
    for name, matrix in matrices:
        op = sparsepath.tune(matrix, budget=0)
        for order in "CF":
            found = [measure(matrix, op, count, order, rounds) for count in columns]
            lines.append([name, order, *(f"{best:.1f}x ({scipy:.1f}x)" for best, scipy in found)])
            ratios += found
    over_best, over_scipy = zip(*ratios, strict=True)
    return (
        markdown(["Matrix", "Order", *(f"{count} columns" for count in columns)], lines)
        + f"\n\nOver the best peer (and over SciPy): {statistics.geometric_mean(over_best):.2f}x"
        + f" ({statistics.geometric_mean(over_scipy):.2f}x) on average,"
        + f" and {min(over_best):.2f}x ({min(over_scipy):.2f}x) at worst."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="by default, the gallery")
    parser.add_argument("--nnz", type=int, default=300_000, help="of the gallery's matrices")
    parser.add_argument("--columns", type=int, nargs="+", default=COLUMNS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    files = [(sets.matrix_name(file), sparsepath.read_matrix(file)) for file in options.files]
    print(table(files or sets.from_gallery(options.nnz), options.columns, options.rounds))
