"""How long a solve will go on, so that faster kernels are built early and not near its end."""

import math

TRUSTED_SHARE = 0.5
"""Krylov methods speed up as they go, so only this share of what is extrapolated is counted on."""
FARTHEST = 4
"""A solve is never expected to go on for more than this many times as long as it has."""
FINITE_TERMINATION = 0.1
"""Once its products number this share of the rows, a solve may end at once, however it stands."""


class Forecast:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.most_products = math.inf
        self.residual, self.tolerance = math.inf, 0.0
        """The solver's latest."""
        self._least = math.inf
        self._marks: list[tuple[int, float]] = []
        """The count of products and the least residual, each time that the count has doubled."""

    def remaining(self, products: int) -> float:
        """How many products can be counted on after these, at the recent rate of convergence."""
        self._least = least = min(self._least, float(self.residual))
        if not 0 < least < math.inf or products > FINITE_TERMINATION * self.rows:
            return min(products, self.most_products - products)
        if not self._marks or products >= 2 * self._marks[-1][0]:
            self._marks.append((products, least))
        then, earlier = self._marks[-2:][0]
        if then == products:
            return 0
        rate = math.log(earlier / least) / (products - then)
        needed = math.log(least / self.tolerance) / rate if rate and self.tolerance else math.inf
        return max(
            0, min(TRUSTED_SHARE * needed, FARTHEST * products, self.most_products - products)
        )
