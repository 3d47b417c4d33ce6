"""Benchmarks: sparsepath beside its peers. See docs/performance.md."""
