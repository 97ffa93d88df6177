"""The network's matrix products."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cmlm_plugin.modules import hardware

# The tag of the weights that Muon updates. fairseq copies `param_group` to its fp32 copies.
LAYER_MATRIX = "layer_matrix"
ROW_STEP = 64


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _pad_rows(rows: Tensor) -> Tensor:
    """oneDNN compiles and keeps a kernel for each shape, so large shapes are rounded up."""
    spare = -len(rows) % ROW_STEP
    if not spare or len(rows) < 4 * ROW_STEP:
        return rows.contiguous()
    return torch.cat([rows, rows.new_zeros(spare, rows.size(1))])


class OneDNNLinear(torch.autograd.Function):
    """[rows, width] products by oneDNN's kernel, which has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = _pad_rows(x)
        ctx.save_for_backward(inputs, weight)
        return _onednn_linear(inputs, weight, bias).resize_(len(x), len(weight))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        outputs = _pad_rows(upstream)
        # The kernel copies a transposed first argument, so that is the narrower one.
        if inputs.size(1) < outputs.size(1):
            weight_gradient = _onednn_linear(inputs.T, outputs.T).T
        else:
            weight_gradient = _onednn_linear(outputs.T, inputs.T)
        bias_gradient = upstream.sum(dim=0) if ctx.needs_input_grad[2] else None
        return _onednn_linear(outputs, weight.T)[: len(upstream)], weight_gradient, bias_gradient


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear, by the faster kernel."""
    if not (hardware.PREFER_ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.numel()):
        return F.linear(x, weight, bias)
    rows = x.flatten(0, -2)
    if torch.is_grad_enabled():
        products = OneDNNLinear.apply(rows, weight, bias)
    else:
        products = _onednn_linear(_pad_rows(rows), weight, bias)[: len(rows)]
    return products.view(*x.shape[:-1], len(weight))


class Linear(nn.Linear):
    """A linear map inside a layer."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width)
        self.weight.param_group = LAYER_MATRIX  # type: ignore[attr-defined]

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return project(x, self.weight, self.bias)


class Table(nn.Embedding):
    """Learned vectors. As an output layer it scores a state against each of them."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)

    def score(self, states: Tensor, rows: int | None = None) -> Tensor:
        return project(states, self.weight[:rows])
