"""Results written as a stream, to files that appear whole or not at all."""

from xpca._output.rows import write_rows

__all__ = ["write_rows"]
