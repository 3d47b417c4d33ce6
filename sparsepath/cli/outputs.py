"""What a command's output may replace: never an input, and only a file of its own kind."""

import re
from collections.abc import Iterable
from pathlib import Path

from sparsepath.system.files import PathLike, same_file

_OPENINGS = {
    "plan": rb'\s*\{\s*("version": *\d+,\s*)?"(trunk|bands)":',
    "report": rb"<!doctype html>.*<title>sparsepath: ",
    "table": rb"name,status,rows,columns,nnz,",
    "picture": rb"(\x89PNG|<\?xml).*Matplotlib",
    "graph": rb"digraph sparsepath \{|input(\(dtype=|\r?\n  -> )",
}
"""How each kind of file that a command writes begins."""

_OPENING_BYTES = 2048


def check_output(path: PathLike, kind: str | None, inputs: Iterable[PathLike | None]) -> None:
    """Raise ValueError unless the path can take the output without loss.

    Without a `kind`, whoever writes the file judges what it holds.
    """
    if any(given is not None and same_file(path, given) for given in inputs):
        raise ValueError(f"{path}: the command also reads this file; choose another output")
    if kind is None:
        return
    if not Path(path).parent.is_dir():
        raise ValueError(f"{path}: its folder does not exist")
    if Path(path).is_file() or Path(path).is_dir():
        with open(path, "rb") as file:
            opening = file.read(_OPENING_BYTES)
        if opening and not re.match(_OPENINGS[kind], opening, re.DOTALL):
            raise ValueError(
                f"{path}: the file exists and is not a sparsepath {kind}; "
                "remove it or choose another output"
            )
