"""python -m benchmarks [SECTION...] --folder MATRICES"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import products, sets, tables
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices import gallery

SECTIONS = ("real", "large", "unseen", "search", "costs", "library")


def rows_of(section, options):
    device, large = options.device, options.large or (2e7 if options.device == "cpu" else 5e7)
    real = sets.from_folder(options.folder) if options.folder else ()
    if section == "real":
        yield from (products.measure(*named, device, options.budget) for named in real)
    elif section == "large":
        for named in sets.from_gallery(large):
            yield products.measure(*named, device, 6 * options.budget)
    elif section == "unseen":
        for share, seed in ((0.011, 101), (0.09, 202), (0.7, 303)):
            budget = options.budget * (6 if share > 0.5 else 1)
            for named in sets.from_gallery(share * large, seed):
                yield products.measure(*named, device, budget)
    elif section == "search":
        yield from (products.compare_searches(*n, device, 12 * options.budget) for n in real)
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
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--folder", type=Path, help="the real set: any folder of matrices")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--budget", type=float, default=5, help="large: 6 times; long: 12 times")
    parser.add_argument("--large", type=float, help="nonzeros of the large set")
    parser.add_argument("--results", type=Path, help="a JSON file that keeps each section's rows")
    parser.add_argument("--chart", type=Path, help="a picture of the real and large sets")
    options = parser.parse_args()
    if unknown := set(options.sections) - {*SECTIONS, "none"}:
        parser.error(f"unknown sections: {', '.join(unknown)}")
    kept = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if kept else {}
    for section in options.sections or SECTIONS:
        results[section] = []
        for row in rows_of(section, options):
            results[section].append(row)
            print(section, json.dumps(row), file=sys.stderr, flush=True)
        results = {name: rows for name, rows in results.items() if rows}
        if options.results:
            options.results.write_text(json.dumps(results))

    device = backend_for(options.device).device
    print(f"# {device.name}, {device.threads} threads or multiprocessors\n")
    for name, title in tables.SETS.items():
        if name in results:
            print(f"## {title}\n\n{tables.products(results[name], options.device)}\n")
    for name, table in (("search", tables.searches), ("library", tables.library)):
        if name in results:
            print(f"## {name}\n\n{table(results[name])}\n")
    print(f"## targets\n\n{tables.targets(results, options.device)}")
    if options.chart:
        tables.chart(results, options.chart)


if __name__ == "__main__":
    main()
