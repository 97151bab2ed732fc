"""Compiles and disassembles kernels with NVIDIA's own tools, from their wheels. It needs no driver and no GPU."""

import ctypes
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from gpusim.accelerators.cuda.source import OPTIONS

TOOLKIT = next(
    (path for entry in sys.path for path in Path(entry).glob("nvidia/cu13/bin/cuobjdump")), Path()
).parent.parent
LIBRARIES = sorted(TOOLKIT.glob("lib/libnvrtc*.so.*"))  # the built-ins, then the compiler
PROBLEM = None if LIBRARIES else "NVRTC and cuobjdump are missing; the test extra brings them on Linux"


@cache
def _nvrtc():
    return [ctypes.CDLL(str(path)) for path in LIBRARIES if ".alt." not in path.name][-1]


def _fetch(program, what):
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


@cache
def compile_kernel(kernel, capability):
    """The cubin and the compiler's log, with the options that CuPy uses."""
    program = ctypes.c_void_p()
    _nvrtc().nvrtcCreateProgram(ctypes.byref(program), kernel.text.encode(), kernel.name.encode(), 0, None, None)
    options = [*OPTIONS, "-ftz=true", f"-arch=sm_{capability}", "--ptxas-options=-v"]
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    failed = _nvrtc().nvrtcCompileProgram(program, len(options), encoded)
    log = _fetch(program, "ProgramLog").rstrip(b"\0").decode()
    cubin = None if failed else _fetch(program, "CUBIN")
    _nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise RuntimeError(log)
    return cubin, log


def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command, tools = ([TOOLKIT / "bin/cuobjdump", "-sass", file.name], {"NVDISASM_PATH": str(TOOLKIT / "bin")})
        return subprocess.run(command, env=os.environ | tools, check=True, capture_output=True, text=True).stdout
