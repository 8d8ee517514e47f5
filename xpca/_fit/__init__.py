"""A fit plans a route, solves, checks the result and returns a model."""
