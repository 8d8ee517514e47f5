"""The covariance or the Gram matrix: held whole, held as a factor, or applied pass by pass."""
