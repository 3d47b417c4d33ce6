"""Whole jobs, each in a fresh process: on SciPy alone, and with only `accelerate` added."""
