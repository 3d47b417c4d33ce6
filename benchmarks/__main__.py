"""python -m benchmarks [SECTION...] --folder MATRICES

Whole jobs, solves, blocks of vectors and the search have modules of their own.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import products, sets, tables
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices import gallery

TABLES = dict.fromkeys(tables.SETS, tables.products) | {
    "tolerance": tables.tolerances,
    "costs": tables.costs,
    "library": tables.library,
}


def rows_of(section, options):
    device, large = options.device, options.large or (2e7 if options.device == "cpu" else 5e7)
    real = sets.from_folder(options.folder) if options.folder else ()
    matrices = {
        "real": real,
        "large": sets.from_gallery(large),
        "shuffled": sets.shuffled_meshes(large),
        "scattered": sets.scattered(large),
    }
    if section in matrices:
        budget = options.budget * (1 if section == "real" else 6)
        for name, matrix in matrices[section]:
            log = options.logs and options.logs / f"{section} {name} {matrix.nnz}.jsonl"
            yield products.measure(name, matrix, device, budget, log)
    elif section == "tolerance" and device == "cpu":
        from benchmarks.assembled import from_assembly

        for size in (large / 40, large / 4):
            yield from (products.with_tolerance(*n, options.budget) for n in from_assembly(size))
    elif section == "costs" and device == "cpu":
        from benchmarks import costs

        yield from costs.measure(real, large)
    elif section == "library" and device == "cpu":
        from benchmarks import library

        for size, share in (("small", 0.01), ("large", 0.8)):
            matrix = gallery.mesh(int(share * large / 132), 3, symmetric=True, seed=7)
            yield from ({"size": size} | row for row in library.measure(matrix))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(TABLES)}; by default all")
    parser.add_argument("--folder", type=Path, help="the real set: any folder of matrices")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--avx2", action="store_true", help="use no AVX-512, in ours or in C")
    parser.add_argument("--budget", type=float, default=5, help="large matrices get 6 times this")
    parser.add_argument("--large", type=float, help="nonzeros of the large set")
    parser.add_argument("--logs", type=Path, help="a folder for the searches' logs")
    parser.add_argument("--results", type=Path, help="a JSON file that keeps each section's rows")
    parser.add_argument("--chart", type=Path, help="a picture of the real and large sets")
    options = parser.parse_args()
    if unknown := set(options.sections) - {*TABLES, "none"}:
        parser.error(f"unknown sections: {', '.join(unknown)}")
    if options.avx2:
        products.use_avx2()
    kept = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if kept else {}
    for section in options.sections or TABLES:
        results[section] = []
        for row in rows_of(section, options):
            results[section].append(row)
            print(section, json.dumps(row), file=sys.stderr, flush=True)
            if options.results:
                options.results.write_text(json.dumps(results))

    device = backend_for(options.device).device
    print(f"# {device.name}, {device.threads} threads or multiprocessors\n")
    for name, table in TABLES.items():
        if results.get(name):
            print(f"## {name}\n\n{table(results[name])}\n")
    if options.chart:
        tables.chart(results, options.chart)


if __name__ == "__main__":
    main()
