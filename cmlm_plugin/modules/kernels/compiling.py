"""How the kernels are compiled, and the arithmetic that they share."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from numba import float32
from numba.extending import intrinsic
from numpy.typing import NDArray

Floats = NDArray[np.float32]

LOWEST_RANK, HIGHEST_RANK = -0x80000000, 0x7FFFFFFF
# Infinities and NaN keep their meaning.
REORDERING = {"reassoc", "contract", "arcp", "nsz"}
inlined: Any = numba.njit(fastmath={"contract"}, inline="always")
serial: Any = numba.njit(fastmath=REORDERING, error_model="numpy")


def parallel(function: Any) -> Any:
    compiled = numba.njit(function, parallel=True, fastmath=REORDERING, error_model="numpy")
    with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
        compiled.enable_caching()
    return compiled


def share_torch_threads() -> None:
    """Two pools of spinning threads would fight for the cores, so join torch's OpenMP pool."""
    threads = torch.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # numba's start-up resets it


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """On Intel's processors LLVM otherwise fills only half of each AVX-512 register."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` admits no attribute that has a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


@inlined
def exp(x: Any) -> Any:
    """e ** x for x <= 0, to a relative 1e-6. Unlike the C library's, it vectorises."""
    x = x if x > float32(-60) else float32(-60)
    power = np.int32(x * float32(1.442695041) - float32(0.5))
    r = x - float32(power) * float32(0.693147181)
    series = float32(1 / 120) + r * float32(1 / 720)
    series = float32(1 / 6) + r * (float32(1 / 24) + r * series)
    series = float32(1) + r * (float32(1) + r * (float32(0.5) + r * series))
    return series * np.int32((power + 127) << 23).view(np.float32)


@inlined
def _flip(bits: Any) -> Any:
    return np.int32(bits ^ ((bits >> 31) & HIGHEST_RANK))


@inlined
def rank(value: Any) -> Any:
    """An integer that sorts as the float does. Integer maxima vectorise."""
    return _flip(np.float32(value).view(np.int32))


@inlined
def unrank(ranked: Any) -> Any:
    return np.int32(_flip(ranked)).view(np.float32)
