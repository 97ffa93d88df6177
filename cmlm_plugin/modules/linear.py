"""The network's matrix products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.padding import round_up

# The tag of the weights that Muon updates. fairseq copies `param_group` to its fp32 copies.
LAYER_MATRIX = "layer_matrix"

TYPICAL_ROWS = 64  # oneDNN lays prepared weights out for this many

# A matrix product whose weights `precision` has prepared for decoding on a CPU.
Product = Callable[[Tensor], Tensor]


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def pad_rows(rows: Tensor) -> Tensor:
    spare = round_up(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(spare, rows.size(1))]) if spare else rows.contiguous()


class OneDNNLinear(torch.autograd.Function):
    """[rows, width] products by oneDNN's kernel, which has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = pad_rows(x)
        ctx.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias).resize_(len(x), len(weight))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        outputs = pad_rows(upstream)
        # The kernel copies a transposed first argument, so that is the narrower one.
        if inputs.size(1) < outputs.size(1):
            weight_gradient = onednn_linear(inputs.T, outputs.T).T
        else:
            weight_gradient = onednn_linear(outputs.T, inputs.T)
        bias_gradient = upstream.sum(dim=0) if ctx.needs_input_grad[2] else None
        return onednn_linear(outputs, weight.T)[: len(upstream)], weight_gradient, bias_gradient


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear of [rows, width], by the faster kernel."""
    if x.is_cpu and len(x) and torch.is_autocast_enabled("cpu"):
        x, weight = x.bfloat16(), weight.bfloat16()
        bias = None if bias is None else bias.bfloat16()
    elif not (hardware.PREFER_ONEDNN and x.is_cpu and x.dtype == torch.float32 and len(x)):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return OneDNNLinear.apply(x, weight, bias)
    return onednn_linear(pad_rows(x), weight, bias)[: len(x)]


class Linear(nn.Linear):
    """A linear map inside a layer."""

    product: Product | None = None

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width)
        self.weight.param_group = LAYER_MATRIX  # type: ignore[attr-defined]

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.product and x.is_cpu:
            return self.product(x)
        return project(x, self.weight, self.bias)


class Table(nn.Embedding):
    """Learned vectors. As an output layer it scores a state against each of them."""

    product: Product | None = None

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)

    def score(self, states: Tensor, rows: int | None = None) -> Tensor:
        if self.product and states.is_cpu:
            return self.product(states)
        return project(states, self.weight[:rows])
