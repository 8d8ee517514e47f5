"""Results written as a stream, to files that appear whole or not at all."""

from xpca._output.atomic import check_output
from xpca._output.overlap import input_files
from xpca._output.rows import write_rows

__all__ = ["check_output", "input_files", "write_rows"]
