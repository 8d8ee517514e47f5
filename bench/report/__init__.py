"""Turn saved runs into docs/performance.md."""
