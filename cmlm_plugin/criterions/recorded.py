"""The loss and its gradients from CUDA graphs, one for each shape of batch."""

from typing import Any

import torch
from torch import Tensor, nn

from cmlm_plugin.replay import Replayer


class RecordedGradients:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        # A graph writes to fixed addresses, and fairseq drops the gradients after each update.
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        self.replayer = Replayer()
        self.log_keys: list[str] = []

    def accumulate(self, criterion: Any, sample: dict[str, Any], *, ignore: bool) -> dict[str, Any]:
        """Add a batch's gradients to the weights' own, and return its log."""
        if self.weights[0].grad is None:
            torch._foreach_zero_(self.gradients)
            for weight, gradient in zip(self.weights, self.gradients, strict=True):
                weight.grad = gradient

        def step(ignore: bool, target: Tensor, *inputs: Tensor) -> tuple[Tensor]:
            net_input = dict(zip(sample["net_input"], inputs, strict=True), everywhere=True)
            batch = {"net_input": net_input, "target": target, "ntokens": 0}
            loss, _, log = criterion(self.model, batch)
            if not ignore:
                torch._foreach_add_(self.gradients, torch.autograd.grad(loss, self.weights))
            self.log_keys = list(log)
            zero = loss.new_zeros(())
            return (torch.stack([zero + value for value in log.values()]),)

        (values,) = self.replayer(step, ignore, sample["target"], *sample["net_input"].values())
        return dict(zip(self.log_keys, values.tolist(), strict=True), ntokens=sample["ntokens"])
