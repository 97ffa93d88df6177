"""int8 products by oneDNN. Each row of weights, and each token's activations, has its own scale.

The network's code runs unchanged. Where one step's result goes straight into the next, `fuse`
lets it travel as `Levels` or `Unscaled` in place of a tensor, which saves passes over memory.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cmlm_plugin.modules.attention import Attention
from cmlm_plugin.modules.kernels import rows
from cmlm_plugin.modules.kernels.compiling import Floats
from cmlm_plugin.modules.layers import FeedForward, Residual
from cmlm_plugin.modules.linear import TYPICAL_ROWS
from cmlm_plugin.modules.padding import round_up


class Levels:
    """Activations in 8 bits."""

    is_cpu = True

    def __init__(self, count: int, width: int) -> None:
        self.levels = np.empty((round_up(count), width), np.uint8)
        self.ranges = np.empty((count, 2), np.float32)

    def __len__(self) -> int:
        return len(self.ranges)


@dataclass
class Unscaled:
    """A product with `Levels`. Each of its methods uses it up."""

    products: Tensor
    ranges: Floats
    weight_sums: Floats
    bias: Floats

    def _parts(self) -> tuple[Floats, ...]:
        return self.products.numpy(), self.ranges, self.weight_sums, self.bias

    def _real_rows(self) -> Tensor:
        count = len(self.ranges)
        return self.products if self.products.size(0) == count else self.products[:count]

    def tensor(self) -> Tensor:
        rows.scale(*self._parts())
        return self._real_rows()

    def __add__(self, x: Tensor) -> Tensor:
        rows.scale_and_add(*self._parts(), x.contiguous().numpy())
        return self._real_rows()

    def activated(self, *, gelu: bool) -> Levels:
        result = Levels(len(self.ranges), len(self.bias))
        rows.scale_activate_and_quantise(*self._parts(), gelu, result.levels)
        result.ranges = self.ranges
        return result

    def choose(self, banned: Tensor, eos: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's best word that is not banned, its log-probability, and that of `eos`."""
        count = len(self.ranges)
        words, log_probs = np.empty(count, np.int64), np.empty((2, count), np.float32)
        rows.scale_and_choose(*self._parts(), banned.numpy(), eos, words, log_probs)
        return torch.from_numpy(words), *torch.from_numpy(log_probs).unbind()  # type: ignore[return-value]


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.scales = weight.abs().amax(dim=1).clamp(min=1e-30) / largest_exact_weight()
        levels = weight.div(self.scales.unsqueeze(1)).round_()
        self.weight_sums = (levels.sum(dim=1) * self.scales).numpy()
        self.weight = _pack(levels)
        self.zero_points = torch.zeros(len(weight), dtype=torch.int32)
        self.bias = np.zeros(len(weight), np.float32) if bias is None else bias.numpy()

    def __call__(self, x: Tensor) -> Tensor:
        return self.unscaled(x).tensor()

    def unscaled(self, x: Tensor | Levels) -> Unscaled:
        if not isinstance(x, Levels):
            values, x = x.contiguous().numpy(), Levels(*x.shape)
            rows.quantise(values, x.levels, x.ranges)
        products = _multiply(torch.from_numpy(x.levels), self.weight, self.scales, self.zero_points)
        return Unscaled(products, x.ranges, self.weight_sums, self.bias)


def fuse(network: nn.Module) -> None:
    """For a network whose `Linear`s have an `Int8Product`."""
    module: Any
    for module in network.modules():
        if isinstance(module, Attention):
            module.output.product = module.output.product.unscaled  # type: ignore[union-attr]
        elif isinstance(module, FeedForward):
            for linear in (module.widen, module.narrow):
                linear.product = linear.product.unscaled  # type: ignore[union-attr]
            gelu = isinstance(module.activation, nn.GELU)
            module.activation.forward = functools.partial(Unscaled.activated, gelu=gelu)
        elif isinstance(module, Residual) and module.pre_norm:
            gain, bias = (weights.detach().numpy() for weights in module.norm.parameters())
            module.norm.forward = functools.partial(_normalised, gain, bias, module.norm.eps)  # type: ignore[method-assign,assignment]


def _normalised(gain: Floats, bias: Floats, eps: float, x: Tensor) -> Levels:
    result = Levels(*x.shape)
    rows.normalise_and_quantise(
        x.contiguous().numpy(), gain, bias, eps, result.levels, result.ranges
    )
    return result


def _pack(levels: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), [TYPICAL_ROWS, levels.size(1)])


def _multiply(levels: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_pointwise.default(
        levels, 1.0, 0, weight, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


@functools.cache
def largest_exact_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, where 2 * 255 * 127 overflows."""
    size = TYPICAL_ROWS
    levels, weight = torch.full((size, size), 255).byte(), torch.full((size, size), 127)
    sums = _multiply(levels, _pack(weight), torch.ones(size), torch.zeros(size).int())
    return 127 if sums.eq(size * 255 * 127).all() else 63
