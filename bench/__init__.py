"""The benchmark suite. docs/performance.md describes it and shows its results."""
