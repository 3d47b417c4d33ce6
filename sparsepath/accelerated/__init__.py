"""`accelerate`: a SciPy matrix whose products move to faster kernels as they pay for them."""
