"""The immutable result of a fit, and all that is computed from it."""
