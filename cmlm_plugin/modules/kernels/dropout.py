"""Dropout in one pass. The mask is a hash of each value's place, so it need not be stored."""

from typing import Any

import torch
from numba import float32, prange, uint32
from torch import Tensor

from cmlm_plugin.modules.kernels.compiling import Floats, inlined, parallel, use_widest_vectors


@inlined
def _scramble(x: Any) -> Any:
    """MurmurHash3's mixing step."""
    x = uint32(uint32(x ^ (x >> uint32(16))) * uint32(0x85EBCA6B))
    x = uint32(uint32(x ^ (x >> uint32(13))) * uint32(0xC2B2AE35))
    return uint32(x ^ (x >> uint32(16)))


@parallel
def _drop(x: Floats, out: Floats, rate: float, seed: int) -> None:
    least, factor = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for row in prange(len(x)):
        use_widest_vectors()
        values, kept, key = x[row], out[row], _scramble(uint32(_scramble(uint32(row)) + seed))
        for index in range(len(values)):
            draw = _scramble(uint32(key ^ uint32(uint32(index) * uint32(0x9E3779B9))))
            kept[index] = values[index] * (factor if draw >= least else float32(0))


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, seed: int) -> Tensor:
        ctx.settings, out = (rate, seed), torch.empty(x.shape)
        _drop(x.contiguous().numpy(force=True), out.numpy(), rate, seed)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _Drop.forward(ctx, upstream, *ctx.settings), None, None


def drop(x: Tensor, rate: float) -> Tensor:
    """Of [tokens, width] fp32 values."""
    return _Drop.apply(x, rate, int(torch.randint(1 << 32, ())))
