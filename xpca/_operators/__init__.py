"""An operator is a symmetric matrix: the covariance, the Gram matrix or a kernel.

It is held whole, held as a factor, or applied in a pass over the data, and it bounds its own
rounding errors.
"""
