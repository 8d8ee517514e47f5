"""NVRTC and the driver: CuPy's kernel source is compiled for the CPU, loaded and launched."""

import ctypes
import json
import math
import re
import struct
from functools import partial
from types import SimpleNamespace

from cuda_on_cpu import compiler, machine
from cuda_on_cpu.api import destroy, export, lookup, put, put_handle, put_size, require
from cuda_on_cpu.counters import count
from cuda_on_cpu.runtime import VERSION, text_at

_COMPILATION_FAILED, _NOT_FOUND = 6, 500
_CUPY_HEADERS = re.compile(r"(#include <cupy/\w+\.\w+>\n){0,4}")
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)\s*\(")
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([^;]*?)(\w+)\s*\[\s*\]\s*;")
_ONE_THREAD = """#undef CUPY_FOR
#define CUPY_FOR(i, n) for (ptrdiff_t i = 0; i < (n); ++i)
"""


def _string(address):
    return ctypes.string_at(address).decode()


def _strings(address, size):
    return [ctypes.c_char_p.from_address(address + 8 * i).value.decode() for i in range(size)]


@export
def nvrtcVersion(major, minor):
    put(major, VERSION // 1000)
    put(minor, VERSION % 1000 // 10)


@export
def nvrtcCreateProgram(out, source, name, header_count, headers, header_names):
    put_handle(out, SimpleNamespace(source=_string(source), templates={}, log="", image=""))


@export
def nvrtcAddNameExpression(handle, expression):
    lookup(handle).templates[_string(expression)] = ctypes.string_at(expression)


@export
def nvrtcGetLoweredName(handle, expression, out):
    put(out, lookup(handle).templates[_string(expression)], ctypes.c_char_p)


@export
def nvrtcCompileProgram(handle, option_count, options):
    program, options = lookup(handle), _strings(options, option_count)
    if not program.source:
        return 0
    headers = _CUPY_HEADERS.match(program.source)[0]
    body = program.source[len(headers) :].replace("static __shared__", "__shared__")
    body = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*) cpu::dynamic_shared;", body)
    names = list(program.templates or dict.fromkeys(_KERNEL.findall(body)))
    # A grid-stride loop that doesn't ask which thread it is needs only one.
    alone = "CUPY_FOR" in body and not re.search(r"threadIdx|blockIdx|__sync|_sync\(", body)
    entries = "".join(f"\nCPU_ENTRY({index}, {name})" for index, name in enumerate(names))
    try:
        if not any(name.startswith("cupy") for name in names):
            compiler.check_with_nvrtc(program.source, options)
        path = compiler.kernel_library(
            '#include "device.h"\n' + headers + '#include "launch.h"\n',
            _ONE_THREAD * alone + body + entries,
            [option for option in options if option.startswith(("-I", "-D"))],
        )
    except compiler.CompileError as error:
        program.log = str(error)
        return _COMPILATION_FAILED
    image = {"path": str(path), "alone": alone, "ftz": "-ftz=true" in options, "kernels": names}
    image["loops"] = bool(re.search(r"\bfor \(", body.partition("CUPY_FOR")[2]))
    program.image = json.dumps(image)
    return 0


def _export_text(name, field):
    def text(handle):
        return getattr(lookup(handle), field).encode() + b"\0"

    def copy(handle, out):
        ctypes.memmove(out, text(handle), len(text(handle)))

    export(lambda handle, out: put_size(out, len(text(handle))), f"nvrtcGet{name}Size")
    export(copy, f"nvrtcGet{name}")


_export_text("ProgramLog", "log")
_export_text("CUBIN", "image")
_export_text("PTX", "image")
export(lambda address: destroy(ctypes.c_size_t.from_address(address).value), "nvrtcDestroyProgram")
export(lambda status: text_at("NVRTC_ERROR"), "nvrtcGetErrorString")
export(destroy, "cuModuleUnload")


@export
def cuModuleLoadData(out, image):
    compiler.support()
    module = SimpleNamespace(**json.JSONDecoder().raw_decode(_string(image))[0])
    module.library, module.card = ctypes.CDLL(module.path), machine.current.card
    put_handle(out, module)


@export
def cuModuleGetFunction(out, handle, name):
    module, name = lookup(handle), _string(name)
    for index, other in enumerate(module.kernels):
        if other == name:
            return put_handle(out, _Kernel(module, index, name))
    return _NOT_FOUND


class _Kernel:
    def __init__(self, module, index, name):
        self.name, self.card, self.alone = name, module.card, module.alone
        self.loops = module.loops
        self.entry = module.library[f"run_{index}"]
        facts = (ctypes.c_int * 1024)()
        size = module.library[f"describe_{index}"](facts)
        self.parameters = [facts[4 * i : 4 * i + 4] for i in range(size)]
        # The CPU can flush float32 denormals only together with float64 ones.
        self.ftz = module.ftz and any(is_float32 for *_, is_float32 in self.parameters)

    def traffic(self, arguments, addresses):
        """Checks the arrays, and estimates the bytes that the kernel reads and writes."""
        loop, arrays = 0, []
        for index, (_, itemsize, ndim, _) in enumerate(self.parameters):
            if itemsize < 0:
                loop = max(loop, *struct.unpack_from("q", arguments[index]))
            elif ndim < 0:
                arrays += self._pointed_at(addresses[index], itemsize)
            elif itemsize:
                address, _, *axes = struct.unpack_from(f"{2 + 2 * ndim}q", arguments[index])
                shape, strides = axes[:ndim], axes[ndim:]
                machine.check_reach(address, shape, strides, itemsize, self.card)
                size = math.prod(size for size, step in zip(shape, strides, strict=True) if step)
                arrays.append((size, itemsize, address, *axes))
        # The result comes last. An input that is given twice is read once.
        distinct = [*set(arrays[:-1]), *arrays[-1:]]
        # A thread reads one entry of each array, unless it has a loop of its own.
        most = loop if loop and not self.loops else math.inf
        return sum(min(size, most) * itemsize for size, itemsize, *_ in distinct)

    def _pointed_at(self, argument, itemsize):
        """For a pointer, CuPy passes a struct that starts with the array's address and size."""
        address, size = (ctypes.c_size_t * 2).from_address(argument)
        if not address:
            return []
        machine.check_reach(address, (1,), (0,), itemsize, self.card)
        return [(min(size, machine.block_at(address).size // itemsize), itemsize, address)]


@export
def cuLaunchKernel(handle, *call):
    kernel = lookup(handle)
    grid, block, (shared, stream, parameters, _) = call[:3], call[3:6], call[6:]
    require(kernel.card == machine.current.card, "kernel of another card", machine.INVALID_HANDLE)
    require(min(grid) > 0 and max(grid[1:]) < 65536, f"grid of {grid}")
    require(min(block) > 0 and math.prod(block) <= 1024 and block[2] <= 64, f"block of {block}")
    require(shared <= 48 << 10, f"{shared} bytes of shared memory")
    addresses = (ctypes.c_size_t * len(kernel.parameters)).from_address(parameters)
    sizes = [size for size, *_ in kernel.parameters]
    arguments = list(map(ctypes.string_at, addresses, sizes))
    stream = machine.own_stream(stream)
    count("kernel", kernel.name, kernel.traffic(arguments, addresses))
    launch = (ctypes.c_uint * 8)(*grid, *block, kernel.alone, kernel.ftz)
    stream.queue(partial(kernel.entry, launch, (ctypes.c_char_p * len(sizes))(*arguments)))


@export
def cuFuncGetAttribute(out, attribute, handle):
    put(out, 1024 if attribute == 0 else 0)
