"""PageRank by power iteration, with no allocation for the products."""

import numpy as np

import sparsepath
from sparsepath.matrices import gallery

DAMPING = 0.85

links = gallery.power_law(20_000)  # links[i, j] is 1 if page i links to page j
pages = links.shape[0]
degrees = links.sum(axis=1)

# Dividing the vector by the degrees, not the matrix, keeps all values 1, so none are stored.
op = sparsepath.tune(links.T, budget=1)

rank, following = np.full(pages, 1 / pages), np.empty(pages)
change = 1.0
while change > 1e-12:
    following.fill((1 - DAMPING + DAMPING * rank[degrees == 0].sum()) / pages)
    op.matvec(rank / np.maximum(degrees, 1), out=following, alpha=DAMPING, beta=1)
    change = abs(following - rank).sum()
    rank, following = following, rank

print("top pages:", np.argsort(-rank)[:5])
