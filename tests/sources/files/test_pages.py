"""A large block's memory goes to another block only once nothing looks at it."""

import mmap

import pytest

from xpca._sources.files import pages


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="needs Linux")
def test_pages_are_reused_after_the_last_view_and_given_back_after_the_last_block():
    def block():
        return pages.empty_block((1024, 1024), "float64")

    first = block()
    first[:] = 1
    address, view = first.ctypes.data, first[5:].T
    del first
    second = block()
    second[:] = 2
    assert (view == 1).all()
    del view
    assert block().ctypes.data == address
    del second
    assert not pages._spares
