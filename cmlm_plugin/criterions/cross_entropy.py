"""Label-smoothed cross-entropy that makes few passes over the logits."""

from typing import Any

import torch
from torch import Tensor


class SmoothedCrossEntropy(torch.autograd.Function):
    """Autograd would build and add three more [M, V] tensors for a gradient that needs none."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        log_probs = logits.float().log_softmax(dim=1)
        plain = -log_probs.gather(1, targets.unsqueeze(1)).sum()
        smoothed = (1 - smoothing) * plain - smoothing * log_probs.mean(dim=1).sum()
        ctx.save_for_backward(log_probs, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        log_probs, targets = ctx.saved_tensors
        gradient = log_probs.exp_().sub_(ctx.smoothing / log_probs.size(1))
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1 - ctx.smoothing
        return gradient.mul_(upstream), None, None


def smoothed_cross_entropy(
    logits: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss of [M, V] logits with smoothing, and (for the log) without."""
    return SmoothedCrossEntropy.apply(logits, targets, smoothing)
