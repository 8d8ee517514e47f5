"""What the cases share, beyond the harness in `xpca._bench`."""
