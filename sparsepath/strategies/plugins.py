"""Loading the module in which a user registers strategies."""

import importlib
import runpy


def load_plugin(name: str) -> None:
    """`name` is a module to import, or a file that ends in .py."""
    if name.endswith(".py"):
        runpy.run_path(name, run_name="sparsepath_plugin")
    else:
        importlib.import_module(name)
