"""How fast each kind of GPU is. The rates are calculated from NVIDIA's specifications; none is measured."""

import re
from functools import cache
from types import ModuleType
from typing import Literal, NamedTuple

Product = Literal["bits", "float16", "float32", "float64"]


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

    def seconds(self, product: Product, n_pairs: float, width: int) -> float:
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
