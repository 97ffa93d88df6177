"""Dropout that is cheap on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 1 << 16


class Dropout(nn.Module):
    """On a CPU torch draws one random number a value. This cuts each 64-bit draw into four."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
        noise = bits.view(torch.int16)[: x.numel()].view(x.shape)
        dropped_levels = int(self.rate * LEVELS)
        kept = torch.ge(noise, dropped_levels - LEVELS // 2, out=torch.empty_like(x))
        return x * kept.mul_(LEVELS / (LEVELS - dropped_levels))
