"""Points CuPy's calls to CUDA at libhostcuda.so, and compiles the kernels that it loads."""

import ctypes
import hashlib
import mmap
import os
import re
import struct
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from .ptx import translate

HERE = Path(__file__).parent
CACHE = HERE / "cache"
LIBRARY = HERE / "libhostcuda.so"
TABLES = ("cuda.bindings.cyruntime", "cuda.bindings.cydriver", "nvmath.bindings.cycublas")
COMPILE = ["gcc", "-O1", "-w", "-shared", "-fPIC", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing"]
COMPILE += ["-fwrapv", "-fno-math-errno", "-frounding-math", "-fno-plt", "-pipe", f"-I{HERE}"]
UNKNOWN_ERROR = 999
GUARD_BYTES = 256


@cache
def runtime():
    return ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)


def _compiled(text, *options, mode=ctypes.DEFAULT_MODE):
    key = hashlib.sha256(text.encode() + (HERE / "kernel.h").read_bytes()).hexdigest()
    library = CACHE / f"{key[:32]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            command = [*COMPILE, *options, "-x", "c", "-", "-o", f"{folder}/draft", "-lm"]
            subprocess.run(command, input=text, text=True, check=True)
            os.replace(f"{folder}/draft", library)
    return ctypes.CDLL(str(library), mode)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_char_p)
def _load_module(module, image):
    try:
        module[0] = _compiled(translate(image.decode()))._handle
    except BaseException as error:  # C would take an exception for success
        print(f"hostcuda cannot translate a kernel: {error!r}", file=sys.stderr)
        return UNKNOWN_ERROR
    return 0


@cache  # C holds only the address
def _refusal(name):
    def refuse():
        print(f"hostcuda does not emulate {name}", file=sys.stderr)
        return UNKNOWN_ERROR

    return ctypes.CFUNCTYPE(ctypes.c_int)(refuse)


def _address(name):
    """Of what stands in for this CUDA function."""
    function = _load_module if name == "cuModuleLoadData" else getattr(runtime(), f"hostcuda_{name}", None)
    return ctypes.cast(function or _refusal(name), ctypes.c_void_p)


def _repoint_tables():
    """CuPy 14.3 takes its functions from the tables of three Cython modules."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    repoint = signature(("PyCapsule_SetPointer", ctypes.pythonapi))
    for table in TABLES:
        for name, capsule in import_module(table).__pyx_capi__.items():
            repoint(capsule, _address(name))


def _symbols(library):
    return subprocess.run(["nm", library], check=True, capture_output=True, text=True).stdout


def _interpose(backends):
    """CuPy 14.2 finds the driver and cuBLAS by their names, so a library that is loaded first answers for them."""
    (driver,), (blas,) = backends.glob("api/driver.*.so"), backends.glob("libs/cublas.*.so")
    names = re.findall(r"6driver_(cu[A-Z]\w+)$", _symbols(driver), re.M) + re.findall(r"U (cublas\w+)", _symbols(blas))
    names = sorted({name.removesuffix("_v2") for name in names})
    stub = 'void* to_{0}; asm(".text; .globl {0}, {0}_v2; {0}: {0}_v2: jmp *to_{0}(%rip)");'
    stubs = _compiled(
        "\n".join(map(stub.format, names)), "-Wl,-Bsymbolic,-soname,libcuda.so.1", mode=ctypes.RTLD_GLOBAL
    )
    for name in names:
        ctypes.c_void_p.in_dll(stubs, f"to_{name}").value = _address(name).value


def _patch_runtime(backends):
    """CuPy 14.2 has CUDA's runtime linked in, so each function's first bytes become a jump, in memory."""
    (library,) = backends.glob("api/runtime.*.so")
    symbols, protect = _symbols(library), ctypes.CDLL(None).mprotect
    entry = ctypes.cast(ctypes.CDLL(str(library)).PyInit_runtime, ctypes.c_void_p).value
    base = entry - int(re.search(r"(\w+) T PyInit_runtime$", symbols, re.M)[1], 16)
    for offset, name in re.findall(r"(\w+) t (cuda[A-Z]\w+)$", symbols, re.M):
        start, jump = base + int(offset, 16), struct.pack("<2sQ2s", b"\x48\xb8", _address(name).value, b"\xff\xe0")
        page, into = ctypes.c_void_p(start - start % mmap.PAGESIZE), start % mmap.PAGESIZE
        if protect(page, into + len(jump), mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
            raise OSError("hostcuda may not write to CuPy's code")
        ctypes.memmove(start, jump, len(jump))


def redirect():
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")  # halves the time that each of CuPy's kernels takes to compile
    os.environ.setdefault("CUPY_CACHE_DIR", str(CACHE / "ptx"))
    CACHE.mkdir(exist_ok=True)
    runtime()
    backends = Path(find_spec("cupy_backends").origin).parent / "cuda"
    if version("cupy-cuda13x").startswith("14.2."):
        _interpose(backends)
        _patch_runtime(backends)
    else:
        _repoint_tables()


def guard_allocations():
    """From now on, a kernel that passes the last byte of a new array faults, and the array starts out poisoned.

    CuPy's pool hides both. It stays in use, since without it every free would wait, and that hides a missing wait.
    """
    import cupy

    pool, guard = cupy.get_default_memory_pool(), runtime().hostcuda_guard
    guard.argtypes = [ctypes.c_size_t] * 4

    def allocate(size):
        memory = pool.malloc(size and size + GUARD_BYTES)
        guard(memory.ptr, size, memory.mem.size if size else 0, cupy.cuda.get_current_stream().ptr)
        return memory

    cupy.cuda.set_allocator(allocate)


def forget_fault():
    """Drop the queued work and its fault, which on a card would spoil the rest of the process."""
    runtime().hostcuda_forget_fault()
