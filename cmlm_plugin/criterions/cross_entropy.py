"""Label-smoothed cross-entropy that makes few passes over the logits."""

from typing import Any

import torch
from torch import Tensor


class SmoothedCrossEntropy(torch.autograd.Function):
    """Autograd would build and add three more [M, V] tensors for a gradient that needs none."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, counted: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(dim=1, dtype=torch.float32)
        plain = -(log_probs.gather(1, targets.unsqueeze(1)).squeeze(1) * counted).sum()
        smoothed = (1 - smoothing) * plain - smoothing * (log_probs.mean(dim=1) * counted).sum()
        ctx.save_for_backward(log_probs, targets, counted)
        ctx.smoothing, ctx.dtype = smoothing, logits.dtype
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        log_probs, targets, counted = ctx.saved_tensors
        probs, weights = log_probs.exp_(), (upstream * counted).unsqueeze(1)
        probs[torch.arange(len(targets), device=targets.device), targets] -= 1 - ctx.smoothing
        gradient = probs if ctx.dtype == probs.dtype else torch.empty_like(probs, dtype=ctx.dtype)
        torch.addcmul(weights * (-ctx.smoothing / probs.size(1)), probs, weights, out=gradient)
        return gradient, None, None, None


def smoothed_cross_entropy(
    logits: Tensor, targets: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The loss of [M, V] logits, summed over `counted` rows: with smoothing, and without."""
    return SmoothedCrossEntropy.apply(logits, targets, counted, smoothing)
