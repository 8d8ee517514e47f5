"""The benchmark harness: what `xpca bench` and the suite in bench/ share."""
