"""Files that hold a matrix as an array, dense or sparse."""
