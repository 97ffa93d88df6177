"""Label-smoothed cross-entropy that makes few passes over the logits."""

from typing import Any

import torch
from torch import Tensor


class SmoothedCrossEntropy(torch.autograd.Function):
    """Autograd would build and add three more [M, V] tensors for a gradient that needs none."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(dim=1, dtype=torch.float32)
        plain = -(log_probs.gather(1, targets) * weights).sum()
        uniform = -(log_probs.mean(dim=1, keepdim=True) * weights).sum()
        ctx.save_for_backward(log_probs, targets, weights)
        ctx.smoothing, ctx.dtype = smoothing, logits.dtype
        ctx.mark_non_differentiable(plain)
        return (1 - smoothing) * plain + smoothing * uniform, plain

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        log_probs, targets, weights = ctx.saved_tensors
        probs, weights = log_probs.exp_(), upstream * weights
        totals = weights.sum(dim=1, keepdim=True)
        torch.addcmul(totals * (-ctx.smoothing / probs.size(1)), probs, totals, out=probs)
        probs.scatter_add_(1, targets, (ctx.smoothing - 1) * weights)
        return probs.to(ctx.dtype), None, None, None


def smoothed_cross_entropy(
    logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss of [M, V] logits on [M, K] weighted targets: with smoothing, and without."""
    return SmoothedCrossEntropy.apply(logits, targets, weights.float(), smoothing)
