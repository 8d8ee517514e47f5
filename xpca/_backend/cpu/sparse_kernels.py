"""Sparse × dense products for the CPU at hand, compiled by LLVM in a few milliseconds each.

SciPy's loops are built for any CPU and any width. With the width fixed, a dense row stays in
vector registers, and the rows that later entries will need are fetched ahead.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from xpca._backend.cpu.memory import CACHE_LINE, aligned
from xpca._types import Array

# The vector registers of AVX2 and NEON hold this much of a dense row, with some to spare.
_PANEL_BYTES = 6 * CACHE_LINE
# Entries between fetching a dense row and using it: enough to cover the last-level cache's delay.
_AHEAD = 16
_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_COMPILING = threading.Lock()
_Row = list[ir.Value]

llvm.check_jit_execution()
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class _Types(NamedTuple):
    """What a kernel is compiled for."""

    pointers: np.dtype
    indices: np.dtype
    data: np.dtype
    dense: np.dtype
    width: int


def product(matrix: Array, dense: np.ndarray) -> np.ndarray:
    """`matrix @ dense` in the type of `dense`, for CSR or CSC with valid indices."""
    if dense.shape[0] != matrix.shape[1]:
        raise ValueError(f"Can't multiply shapes {matrix.shape} and {dense.shape}.")
    step = _PANEL_BYTES // dense.itemsize
    starts = range(0, dense.shape[1], step)
    panels = [_panel_product(matrix, dense[:, start : start + step]) for start in starts]
    return panels[0] if len(panels) == 1 else np.hstack(panels)


def _panel_product(matrix: Array, panel: np.ndarray) -> np.ndarray:
    # Rows are padded so that none straddles more cache lines than it must.
    used, line = panel.shape[1], CACHE_LINE // panel.itemsize
    width = min(1 << (used - 1).bit_length(), -(-used // line) * line)
    source, shape = panel, (matrix.shape[0], width)
    if used < width or not panel.flags.c_contiguous or panel.ctypes.data % CACHE_LINE:
        source = _zeros((len(panel), width), panel.dtype)
        source[:, :used] = panel
    parts = [np.ascontiguousarray(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
    types = _Types(parts[0].dtype, parts[1].dtype, parts[2].dtype, panel.dtype, width)
    if matrix.format == "csr":
        result = aligned(shape, panel.dtype)
        _call(_gather, types, *parts, source, result)
    else:
        result, recent = _zeros(shape, panel.dtype), _zeros(shape, panel.dtype)
        counts = np.zeros(len(result), np.uint8)
        _call(_scatter, types, *parts, source, result, recent, counts)
        result += recent
    return result[:, :used]


def _zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = aligned(shape, dtype)
    array.fill(0)
    return array


def _gather(code: "_Code") -> None:
    """CSR: a row of the result is a sum of the dense rows that its entries point to."""
    source, result = code.dense_arrays[:2]
    total = code.alloca(code.vector, code.vectors_per_row)
    only = _LONG(0)
    with code.each_line() as line:
        code.write_row(total, only, code.zero_row)
        with code.each_entry(line, prefetched=source) as (index, value):
            row = code.read_row(source, index)
            code.write_row(total, only, code.add_rows(code.read_row(total, only), row, value))
        code.write_row(result, line, code.read_row(total, only))


def _scatter(code: "_Code") -> None:
    """CSC: each entry adds a multiple of its column's dense row to a row of the result.

    A long float32 sum of like terms drifts. So terms go to `recent`, which moves to `result`
    whenever its one-byte count of them wraps around.
    """
    source, result, recent, counts = code.dense_arrays
    with code.each_line() as line:
        row = code.read_row(source, line)
        with code.each_entry(line, prefetched=recent) as (index, value):
            total = code.add_rows(code.read_row(recent, index), row, value)
            code.write_row(recent, index, total)
            count = code.add(code.read(counts, index), _BYTE(1))
            code.store(count, code.gep(counts, [index]))
            with code.if_then(code.icmp_unsigned("==", count, _BYTE(0)), likely=False):
                code.write_row(result, index, code.add_rows(code.read_row(result, index), total))
                code.write_row(recent, index, code.zero_row)


class _Code(ir.IRBuilder):
    """Writes a kernel. A line is a row of CSR or a column of CSC.

    A dense row is a list of vectors, each at most a cache line long.
    """

    def __init__(self, types: _Types) -> None:
        self.types = types
        lanes = min(types.width, CACHE_LINE // types.dense.itemsize)
        self.vector = ir.VectorType(_scalar(types.dense), lanes)
        self.vectors_per_row = types.width // lanes
        self.zero_row = [self.vector(None)] * self.vectors_per_row
        elements = [*map(_scalar, types[:3]), self.vector, self.vector, self.vector, _BYTE]
        signature = ir.FunctionType(ir.VoidType(), [_LONG, *(e.as_pointer() for e in elements)])
        super().__init__(ir.Function(ir.Module(), signature, "kernel").append_basic_block())
        self.n_lines, self.pointers, self.indices, self.data, *self.dense_arrays = (
            self.function.args
        )
        self.n_entries = self._position(self.pointers, self.n_lines)

    def read(self, array: ir.Value, index: ir.Value) -> ir.Value:
        return self.load(self.gep(array, [index]), align=1)

    def read_row(self, array: ir.Value, index: ir.Value) -> _Row:
        return [self.load(address) for address in self._addresses(array, index)]

    def write_row(self, array: ir.Value, index: ir.Value, row: _Row) -> None:
        for vector, address in zip(row, self._addresses(array, index), strict=True):
            self.store(vector, address)

    def add_rows(self, total: _Row, row: _Row, factor: ir.Value | None = None) -> _Row:
        """`total + factor * row`, with fused multiply-adds where the CPU has them."""
        if factor is not None:
            first = self.insert_element(self.vector(None), factor, _INT(0))
            factors = self.shuffle_vector(first, first, ir.VectorType(_INT, len(self.vector))(None))
            row = [self.fmul(factors, vector, flags=["contract"]) for vector in row]
        return [self.fadd(*pair, flags=["contract"]) for pair in zip(total, row, strict=True)]

    def each_line(self) -> Any:
        return self._loop(_LONG(0), self.n_lines)

    @contextmanager
    def each_entry(self, line: ir.Value, prefetched: ir.Value) -> Iterator[tuple[Any, Any]]:
        """Gives an entry's index and value. `prefetched` is the array that the indices point to."""
        start, stop = (self._position(self.pointers, self.add(line, _LONG(i))) for i in (0, 1))
        with self._loop(start, stop) as entry:
            ahead = self.add(entry, _LONG(_AHEAD))
            ahead = self.select(self.icmp_signed("<", ahead, self.n_entries), ahead, entry)
            self._prefetch(prefetched, self._position(self.indices, ahead))
            yield self._position(self.indices, entry), self._as_dense(self.read(self.data, entry))

    @contextmanager
    def _loop(self, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        before = self.block
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        counter = self.phi(_LONG)
        counter.add_incoming(start, before)
        self.cbranch(self.icmp_signed("<", counter, stop), body, after)
        self.position_at_end(body)
        yield counter
        counter.add_incoming(self.add(counter, _LONG(1)), self.block)
        self.branch(test)
        self.position_at_end(after)

    def _addresses(self, array: ir.Value, index: ir.Value) -> list[ir.Value]:
        first = self.gep(array, [self.mul(index, _LONG(self.vectors_per_row))])
        return [self.gep(first, [_LONG(part)]) for part in range(self.vectors_per_row)]

    def _position(self, array: ir.Value, index: ir.Value) -> ir.Value:
        return self.sext(self.read(array, index), _LONG)

    def _as_dense(self, value: ir.Value) -> ir.Value:
        data, dense = self.types.data, self.types.dense
        resize = self.fpext if data.itemsize < dense.itemsize else self.fptrunc
        convert = resize if data.kind == "f" else self.sitofp if data.kind == "i" else self.uitofp
        return convert(value, self.vector.element)

    def _prefetch(self, array: ir.Value, index: ir.Value) -> None:
        signature = ir.FunctionType(ir.VoidType(), [array.type, _INT, _INT, _INT])
        prefetch = ir.Function(self.module, signature, "llvm.prefetch.p0")
        for_reading, into_every_cache, as_data = _INT(0), _INT(3), _INT(1)
        for address in self._addresses(array, index):
            self.call(prefetch, [address, for_reading, into_every_cache, as_data])


def _scalar(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "f":
        return {4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    return ir.IntType(8 * dtype.itemsize)


def _call(kernel: Callable[[_Code], None], types: _Types, *arrays: np.ndarray) -> None:
    with _COMPILING:
        function, _ = _compiled(kernel, types)
    addresses = [array.ctypes.data for array in arrays]
    # ctypes releases the GIL for the call.
    function(len(arrays[0]) - 1, *addresses, *[None] * (7 - len(arrays)))


@cache
def _compiled(kernel: Callable[[_Code], None], types: _Types) -> tuple[Any, Any]:
    """The function, and the engine that owns its machine code."""
    code = _Code(types)
    kernel(code)
    code.ret_void()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    # A context of its own, since Numba may be compiling in the shared one.
    context = llvm.create_context()
    module = llvm.parse_assembly(str(code.module), context)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 7)
    return signature(engine.get_function_address("kernel")), engine
