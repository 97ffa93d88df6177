"""Dropout that is cheap on a CPU, where torch's costs more than a layer's matrix product."""

from torch import Tensor, nn
from torch.nn import functional as F


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        from cmlm_plugin.modules.kernels.dropout import drop

        return drop(x.float(), self.rate).type_as(x)
