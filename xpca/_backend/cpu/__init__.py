"""NumPy on the host, with BLAS, LAPACK and generated kernels."""
