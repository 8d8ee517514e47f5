"""The benchmarks, one topic to a file. Each test calls the `race` fixture once."""
