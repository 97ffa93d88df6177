"""Preparing a trained network's matrix products for decoding in fp32, bf16 or int8."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cmlm_plugin.errors import UsageError
from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.linear import TYPICAL_ROWS, Linear, Product, Table, onednn_linear, pad_rows

PRECISIONS = ("fp32", "bf16", "int8")


class PackedProduct:
    """Weights that are laid out for oneDNN once, and not again in every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, dtype: torch.dtype) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), TYPICAL_ROWS)
        self.bias = None if bias is None else bias.to(dtype)
        self.dtype = dtype

    def __call__(self, x: Tensor) -> Tensor:
        return onednn_linear(pad_rows(x.to(self.dtype)), self.weight, self.bias)[: len(x)].float()


@torch.no_grad()
def set_precision(network: nn.Module, output: Table, words: int, precision: str) -> None:
    """Convert the layers and the `output` table. A CPU keeps all else, attention too, in fp32."""
    device, dtype = output.weight.device, output.weight.dtype
    _check(precision, device, dtype)
    if device.type != "cpu":
        if precision == "bf16":
            network.bfloat16()
        return
    if precision == "int8":
        from cmlm_plugin.modules import int8

        _convert(network, output, words, int8.Int8Product)
        int8.fuse(network)
    elif precision == "bf16":
        _convert(network, output, words, functools.partial(PackedProduct, dtype=torch.bfloat16))
    elif hardware.HAS_ONEDNN and dtype == torch.float32:
        _convert(network, output, words, _fastest_fp32)
    # fp32 weights stay, because fairseq's hub moves a prepared model to the GPU.
    for linear in network.modules():
        if isinstance(linear, Linear) and precision != "fp32":
            del linear.weight


def _fastest_fp32(weight: Tensor, bias: Tensor | None) -> Product | None:
    """MKL lays the weights out anew in each call, which pays only while they are small."""
    if hardware.PREFER_ONEDNN or weight.numel() >= 512 * 512:
        return PackedProduct(weight, bias, dtype=torch.float32)
    return None


def _convert(
    network: nn.Module, output: Table, words: int, kind: Callable[..., Product | None]
) -> None:
    output.product = kind(output.weight.detach()[:words], None)
    for linear in network.modules():
        if isinstance(linear, Linear):
            linear.product = kind(linear.weight.detach(), linear.bias.detach())


def _check(precision: str, device: torch.device, dtype: torch.dtype) -> None:
    flag = f"--decode-precision {precision}"
    if precision not in PRECISIONS:
        raise UsageError(f"--decode-precision takes {', '.join(PRECISIONS)}, not {precision}.")
    if precision != "fp32" and dtype != torch.float32:
        raise UsageError(f"give --fp16 or {flag}, not both.")
    if precision == "bf16" and not hardware.has_native_bf16(device):
        raise UsageError(f"{flag} needs bf16 instructions, which this {device.type} lacks.")
    if precision == "int8" and device.type != "cpu":
        raise UsageError(f"{flag} runs on a CPU. Add --cpu, or use bf16.")
    if precision == "int8" and not hardware.HAS_ONEDNN:
        raise UsageError(f"{flag} needs a torch that is built with oneDNN, as on x86. Drop it.")
