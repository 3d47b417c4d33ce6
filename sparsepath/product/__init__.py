"""The state behind an operator: a matrix on its device, and its transpose once that is used."""

from sparsepath.product.pair import Pair, View
from sparsepath.product.single import Product
from sparsepath.product.stored import rebuilt_pair as _restore  # Pickles of 0.1.0 name this.

__all__ = ["Pair", "Product", "View", "_restore"]
