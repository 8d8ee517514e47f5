"""Results written as a stream, to files that appear whole or not at all."""
