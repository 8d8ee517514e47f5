"""Vector kernels, written in Python and compiled by LLVM for the CPU at hand.

A kernel is a function that runs once, on symbols, and so writes its own code:

    @kernel
    def total(code, n, x, out, *, lanes):
        sums = [code.zeros(x.dtype, lanes)]
        with code.loop(0, n, lanes, carry=sums) as i:
            sums[0] += x.load(i, lanes)
        out.store(0, sums[0])

    total(len(x), x, out, lanes=8)

Arrays arrive as `Pointer`s, integers as `Value`s, and None as None. Keywords are constants: each
choice of them and of the arrays' types is compiled on its first call. So Python's `for` and `if`
run while compiling, and `code.loop` and `code.when` run in the kernel. Nothing checks bounds.

The code is written as LLVM's text (https://llvm.org/docs/LangRef.html), already in SSA form. It
needs no optimising pass, which keeps compiling short.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from functools import cache, partialmethod, wraps
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Operand: TypeAlias = "Value | float"
Symbol: TypeAlias = Any
"""An argument inside a kernel: a `Pointer`, a `Value` or None, as the caller chose."""
AVX2 = frozenset({"avx2", "fma", "f16c"})
"""The least with which `Pointer.load` takes a mask at full speed."""
# An array's kind is its type's character, and these are the other arguments' kinds.
_NONE, _INTEGER = "None", "int"
_FLOATS = {2: "half", 4: "float", 8: "double"}
_COMPILING = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_COMPILING.acquire,
        after_in_parent=_COMPILING.release,
        after_in_child=_COMPILING.release,
    )


@cache
def cpu_features() -> frozenset[str] | None:
    """LLVM's names for what this CPU can do, or None where no kernel can run."""
    with _COMPILING:
        try:
            import llvmlite.binding as llvm

            llvm.check_jit_execution()
        except (ImportError, OSError):
            # No LLVM for this platform, or a policy against running generated code.
            return None
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)


def has(features: Set[str]) -> bool:
    """Whether kernels can run here, and use all these features."""
    present = cpu_features()
    return present is not None and present >= features


def vector_bytes() -> int:
    return 64 if has({"avx512f"}) else 32


def is_plain(dtype: np.dtype) -> bool:
    """Whether kernels can read numbers of this type."""
    return dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8


@cache
def _type(dtype: np.dtype, lanes: int = 1) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    scalar = _FLOATS[dtype.itemsize] if dtype.kind == "f" else f"i{bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    """A type, as the names of LLVM's own functions spell it."""
    return f"v{lanes}" * (lanes > 1) + f"{dtype.kind.replace('u', 'i')}{8 * dtype.itemsize}"


class Value:
    """A number or a vector in a kernel. Operators work as NumPy's do, on operands of one type."""

    def __init__(self, code: Code, name: str, dtype: DTypeLike, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, np.dtype(dtype), lanes
        self.type = _type(self.dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _apply(self, signed: str, unsigned: str, real: str, other: Operand) -> Value:
        left, right = self.code.alike(self, other)
        operation = {"i": signed, "f": real}.get(self.dtype.kind, unsigned)
        dtype = bool if "cmp" in operation else self.dtype
        return self.code.value(f"{operation} {left}, {right.name}", dtype, left.lanes)

    # "contract" lets a product and a sum fuse into one instruction.
    __add__ = __radd__ = partialmethod(_apply, "add", "add", "fadd contract")
    __sub__ = partialmethod(_apply, "sub", "sub", "fsub contract")
    __mul__ = __rmul__ = partialmethod(_apply, "mul", "mul", "fmul contract")
    __truediv__ = __floordiv__ = partialmethod(_apply, "sdiv", "udiv", "fdiv")
    __and__ = partialmethod(_apply, "and", "and", "")
    __or__ = partialmethod(_apply, "or", "or", "")
    __xor__ = partialmethod(_apply, "xor", "xor", "")
    __lshift__ = partialmethod(_apply, "shl", "shl", "")
    __rshift__ = partialmethod(_apply, "ashr", "lshr", "")
    __lt__ = partialmethod(_apply, "icmp slt", "icmp ult", "fcmp olt")
    __gt__ = partialmethod(_apply, "icmp sgt", "icmp ugt", "fcmp ogt")
    equals = partialmethod(_apply, "icmp eq", "icmp eq", "fcmp oeq")

    def at_most(self, limit: Operand) -> Value:
        return self.code.where(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Value:
        return self.code.where(self < limit, limit, self)

    def sum(self) -> Value:
        """The sum of the lanes, added pairwise."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        return (self.take(range(half)) + self.take(range(half, self.lanes))).sum()

    def sqrt(self) -> Value:
        return self.code.call(f"llvm.sqrt.{_suffix(self.dtype, self.lanes)}", self, self)

    def __abs__(self) -> Value:
        return self.code.call(f"llvm.fabs.{_suffix(self.dtype, self.lanes)}", self, self)

    def astype(self, dtype: DTypeLike) -> Value:
        """The same number in another type. A float becomes an integer by truncation."""
        old, new = self.dtype, np.dtype(dtype)
        if _type(old) == _type(new):
            return Value(self.code, self.name, new, self.lanes)
        wider = old.kind == "b" or old.itemsize < new.itemsize
        if old.kind == "f":
            cast = "fptosi" if new.kind != "f" else "fpext" if wider else "fptrunc"
        elif new.kind == "f":
            cast = "sitofp" if old.kind == "i" else "uitofp"
        else:
            cast = "trunc" if not wider else "sext" if old.kind == "i" else "zext"
        return self.code.value(f"{cast} {self} to {_type(new, self.lanes)}", new, self.lanes)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as lanes of another type."""
        new = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        return self.code.value(f"bitcast {self} to {_type(new, lanes)}", new, lanes)

    def take(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector, whose numbering goes on into `other`."""
        order = self.code.constant(list(lanes), "i4")
        text = f"shufflevector {self}, {other or self}, {order}"
        text = text if order.lanes > 1 else f"extractelement {self}, {order}"
        return self.code.value(text, self.dtype, order.lanes)

    def broadcast(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        text = f"insertelement {_type(self.dtype, lanes)} undef, {self}, i32 0"
        return self.code.value(text, self.dtype, lanes).take([0] * lanes)


class Pointer:
    """The start of an array in a kernel. Positions count its elements."""

    def __init__(self, code: Code, name: str, dtype: DTypeLike) -> None:
        self.code, self.name, self.dtype = code, name, np.dtype(dtype)

    def __add__(self, position: Operand) -> Pointer:
        element, index = _type(self.dtype), self.code.integer(position)
        name = self.code.assign(f"getelementptr {element}, {element}* {self.name}, {index}")
        return Pointer(self.code, name, self.dtype)

    def __getitem__(self, position: Operand) -> Value:
        return self.load(position, 1)

    def either(self, condition: Value, otherwise: Pointer) -> Pointer:
        """This array if `condition` holds."""
        kind = f"{_type(self.dtype)}*"
        choice = f"select {condition}, {kind} {self.name}, {kind} {otherwise.name}"
        return Pointer(self.code, self.code.assign(choice), self.dtype)

    def _address(self, position: Operand, kind: str) -> str:
        # Typed pointers, which LLVM 15 needs and later versions still read.
        cast = f"bitcast {_type(self.dtype)}* {(self + position).name} to {kind}*"
        return f"{kind}* {self.code.assign(cast)}"

    def load(self, position: Operand, lanes: int, mask: Value | None = None) -> Value:
        """Lanes that are false in `mask` are zero, and their memory is not touched."""
        zeros = self.code.zeros(self.dtype, lanes)
        address = self._address(position, zeros.type)
        if mask is None:
            return self.code.value(f"load {zeros.type}, {address}, align 1", self.dtype, lanes)
        kind = _suffix(self.dtype, lanes)
        name = f"llvm.masked.load.{kind}.p0{kind}"
        return self.code.call(name, zeros, address, "i32 1", mask, zeros)

    def store(self, position: Operand, value: Value) -> None:
        self.code.write(f"store {value}, {self._address(position, value.type)}, align 1")

    def increase(self, position: Operand, value: Value) -> None:
        self.store(position, self.load(position, value.lanes) + value)

    def prefetch(self, position: Operand, level: int = 1) -> None:
        """Hint that this cache line is wanted in that level of cache. Any address is safe."""
        arguments = self._address(position, "i8"), "i32 0", f"i32 {4 - level}", "i32 1"
        self.code.call("llvm.prefetch.p0i8", None, *arguments)


class Code:
    """The body of the kernel that is being written."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.declarations: dict[str, str] = {}
        self._block = "entry"

    def write(self, line: str) -> None:
        self.lines.append(line)

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.write(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DTypeLike, lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def constant(self, numbers: list[int] | list[float], dtype: DTypeLike) -> Value:
        """A vector of these numbers, or a single one."""
        array = np.array(numbers, dtype)
        real, element = array.dtype.kind == "f", _type(array.dtype)
        texts = ["0x" + struct.pack(">d", x).hex() if real else str(int(x)) for x in array.tolist()]
        vector = "<" + ", ".join(f"{element} {text}" for text in texts) + ">"
        return Value(self, vector if len(texts) > 1 else texts[0], dtype, len(texts))

    def zeros(self, dtype: DTypeLike, lanes: int = 1) -> Value:
        return Value(self, "zeroinitializer", dtype, lanes)

    def integer(self, number: Operand) -> Value:
        return number.astype("i8") if isinstance(number, Value) else Value(self, str(number), "i8")

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask that is true in the first `count` lanes."""
        return self.constant(list(range(lanes)), "i4") < count.at_most(lanes).astype("i4")

    def alike(self, *operands: Operand) -> list[Value]:
        """The operands in one type and length, taken from the longest `Value` among them."""
        model = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lanes)
        values = (x if isinstance(x, Value) else self.constant([x], model.dtype) for x in operands)
        return [value.broadcast(model.lanes) for value in values]

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        lanes = max(x.lanes for x in (condition, chosen, otherwise) if isinstance(x, Value))
        yes, no = (value.broadcast(lanes) for value in self.alike(chosen, otherwise))
        return self.value(f"select {condition}, {yes}, {no}", yes.dtype, yes.lanes)

    def call(self, intrinsic: str, like: Value | None, *arguments: Value | str) -> Value:
        """Call one of LLVM's own functions, whose result has the type of `like`."""
        result = like.type if like else "void"
        types = (a.type if isinstance(a, Value) else a.rsplit(" ", 1)[0] for a in arguments)
        self.declarations[intrinsic] = f"declare {result} @{intrinsic}({', '.join(types)})"
        text = f"call {result} @{intrinsic}({', '.join(map(str, arguments))})"
        if like:
            return self.value(text, like.dtype, like.lanes)
        self.write(text)
        return self.integer(0)

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, carry: list[Value] | None = None
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`.

        What the body assigns to the items of `carry` reaches the next round, and the code after
        the loop. No other value that the body makes may be used outside it.
        """
        carry = [] if carry is None else carry
        first, stop = [self.integer(start), *carry], self.integer(stop)
        before, label = self._block, f"loop{len(self.lines)}"
        self._jump(label, label)
        # These lines are written last, when the values that come round again are known.
        top = len(self.lines)
        counter, *carried = current = [self.value("phi", x.dtype, x.lanes) for x in first]
        self._branch(counter < stop, label)
        carry[:] = carried
        yield counter
        following = [counter + step, *carry]
        for line, (now, old, new) in enumerate(zip(current, first, following, strict=True), top):
            sources = f"[{old.name}, %{before}], [{new.name}, %{self._block}]"
            self.lines[line] = f"{now.name} = phi {now.type} {sources}"
        self._jump(label, f"{label}.end")
        carry[:] = carried

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """`if condition`. The body acts only through what it stores."""
        label = f"when{len(self.lines)}"
        self._branch(condition, label)
        yield
        self._jump(f"{label}.end", f"{label}.end")

    def _branch(self, condition: Value, label: str) -> None:
        self._block = f"{label}.body"
        self.write(f"br {condition}, label %{self._block}, label %{label}.end\n{self._block}:")

    def _jump(self, target: str, following: str) -> None:
        self._block = following
        self.write(f"br label %{target}\n{following}:")


def kernel(write: Callable[..., None]) -> Callable[..., None]:
    """Make `write(code, *arguments, **constants)` callable, without `code`, on real data."""

    @wraps(write)
    def run(*arguments: np.ndarray | int | None, **constants: object) -> None:
        kinds: list[str] = []
        words = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                kinds.append(argument.dtype.char)
                words.append(argument.ctypes.data)
            else:
                kinds.append(_NONE if argument is None else _INTEGER)
                words.append(argument or 0)
        features = cpu_features()
        with _COMPILING:
            function, _ = _compiled(write, tuple(kinds), tuple(constants.items()), features)
        # ctypes releases the GIL for the call.
        function(*words)

    return run


@cache
def _compiled(
    write: Callable[..., None],
    kinds: tuple[str, ...],
    constants: tuple[tuple[str, object], ...],
    features: frozenset[str],
) -> tuple[Callable[..., None], object]:
    """The function, and the engine that owns its machine code."""
    import llvmlite.binding as llvm

    code, parameters = Code(), []
    symbols: list[Symbol] = []
    for name, kind in ((f"%a{i}", kind) for i, kind in enumerate(kinds)):
        if kind in (_NONE, _INTEGER):
            symbols.append(None if kind == _NONE else Value(code, name, "i8"))
            parameters.append(f"i64 {name}")
        else:
            # A boolean is a byte in memory.
            symbols.append(pointer := Pointer(code, name, np.uint8 if kind == "?" else kind))
            parameters.append(f"{_type(pointer.dtype)}* {name}")
    write(code, *symbols, **dict(constants))
    head = f"define void @kernel({', '.join(parameters)}) nounwind {{"
    text = "\n".join([*code.declarations.values(), head, *code.lines, "ret void }"])

    flags = ",".join("-+"[name in features] + name for name in llvm.get_host_cpu_features())
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(llvm.get_host_cpu_name(), flags, opt=1, jit=True)
    # A context of its own, since Numba may be compiling in the shared one.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    types = (ctypes.c_int64 if kind in (_NONE, _INTEGER) else ctypes.c_void_p for kind in kinds)
    return ctypes.CFUNCTYPE(None, *types)(engine.get_function_address("kernel")), engine
