"""Which GPUs can be used, and how fast each is. The rates are calculated from NVIDIA's specifications, not measured."""

import os
import re
import sys
from functools import cache
from types import ModuleType
from typing import Literal, NamedTuple, Protocol


class TorchDevice(Protocol):
    """A `torch.device`, which prints as its name."""

    type: str


DeviceOption = str | TorchDevice | None

DEVICES = ("auto", "cpu", "cuda")

_gpu_started_in: int | None = None  # the process that holds the CUDA context


def device_name(device: DeviceOption) -> str:
    """The `device=` argument, or its default, as "auto", "cpu", "cuda" or "cuda:N"."""
    if device in DEVICES:
        return str(device)
    if device is None:
        name = os.environ.get("GPUSIM_DEVICE", "").strip().lower() or "auto"
    else:
        name = "cpu" if getattr(device, "type", None) == "cpu" else str(device)
    if name not in DEVICES and not re.fullmatch(r"cuda:(0|[1-9][0-9]{0,3})", name):
        source = "device" if device is not None else "GPUSIM_DEVICE"
        raise ValueError(f"{source} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    return name


def card_number(name: str) -> int | None:
    return int(name.removeprefix("cuda:")) if ":" in name else None


@cache
def _probe_gpu(number: int | None) -> str | None:
    global _gpu_started_in
    try:
        import cupy
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed; install gpusim with the cuda12 or cuda13 extra"
        return f"CuPy is installed but fails to import: {error}"
    try:
        if (count := cupy.cuda.runtime.getDeviceCount()) <= (number or 0):
            return f"the last CUDA device that CuPy finds is cuda:{count - 1}" if count else "CuPy finds no CUDA device"
        with cupy.cuda.Device(number):
            ones = cupy.ones((2, 2), "float32")
            float((ones @ ones).sum())  # needs the driver, the compiler and cuBLAS
    except Exception as error:
        return f"CuPy cannot use a CUDA device: {error}"
    _gpu_started_in = os.getpid()
    return None


def gpu_problem(name: str = "cuda") -> str | None:
    """Why the GPU of this `device_name` cannot be used, or None if it can."""
    if _gpu_started_in not in (None, os.getpid()):
        return "CUDA does not survive a fork; start worker processes with the 'spawn' method"
    return _probe_gpu(card_number(name))


def require_gpu(name: str = "cuda") -> ModuleType:
    """The CuPy module, or an error that says why the GPU of this `device_name` cannot be used."""
    if problem := gpu_problem(name):
        raise RuntimeError(f'a GPU is needed for device="{name}", but {problem}')
    return sys.modules["cupy"]


def has_started() -> bool:
    return _gpu_started_in is not None


Arithmetic = Literal["bits", "float16", "float32", "float64"]


class Rates(NamedTuple):
    """The multiply-adds that one multiprocessor does in a clock cycle, for each kind of product."""

    bits: int
    float16: int
    float32: int
    float64: int


# By compute capability. One that is not listed takes the row before it.
RATES = {
    0: Rates(512, 64, 64, 2),  # no tensor cores
    70: Rates(512, 512, 64, 32),  # V100
    75: Rates(8192, 256, 64, 2),  # T4, RTX 20
    80: Rates(16384, 1024, 64, 64),  # A100
    86: Rates(8192, 256, 128, 2),  # A10, L4, RTX 30 and 40
    90: Rates(16384, 2048, 128, 128),  # H100
    100: Rates(1024, 4096, 128, 64),  # B200: from here on, the compiler emulates the 1-bit product
    120: Rates(1024, 256, 128, 2),  # RTX 50
}
PLAIN_CUPY_RATES = Rates(64, 64, 64, 2)  # every product is a float32 or float64 GEMM
USEFUL_CYCLES_PER_SECOND = 0.7e9  # half of a typical clock
STEPS_PER_SCORE = 20  # what follows the product: the formula, or a search's filter
# The GTX 16 series and the small Quadro T cards share the T4's compute capability, but have no tensor cores.
TURING_WITH_TENSOR_CORES = re.compile(r"RTX|\bT(4G?|10G?|40)\b")


class Card(NamedTuple):
    multiprocessors: int
    rates: Rates
    runs_cuda: bool  # False under a ROCm build of CuPy, which cannot compile PTX
    has_bit_product: bool

    def seconds(self, product: Arithmetic, n_pairs: float, width: int) -> float:
        """An estimate of the time to score so many pairs of rows."""
        score_rate = self.rates.float64 if product == "float64" else self.rates.float32
        cycles = n_pairs * (width / getattr(self.rates, product) + STEPS_PER_SCORE / score_rate)
        return cycles / (self.multiprocessors * USEFUL_CYCLES_PER_SECOND)


@cache
def _card(cupy: ModuleType, number: int) -> Card:
    facts = cupy.cuda.runtime.getDeviceProperties(number)
    capability, multiprocessors = 10 * facts["major"] + facts["minor"], facts["multiProcessorCount"]
    if cupy.cuda.runtime.is_hip:
        return Card(multiprocessors, PLAIN_CUPY_RATES, False, False)
    if capability == 75 and not TURING_WITH_TENSOR_CORES.search(facts["name"].decode()):
        capability = 0
    return Card(multiprocessors, RATES[max(row for row in RATES if row <= capability)], True, capability >= 75)


def current_card(cupy: ModuleType) -> Card:
    return _card(cupy, cupy.cuda.Device().id)
