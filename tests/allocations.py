"""How much memory a call takes."""

import tracemalloc


def peak_bytes(call) -> int:
    """Of what Python and NumPy allocate, which unlike resident memory is exact at these sizes."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
