"""Choosing the lengths to try. A length counts the EOS, and 0 stands for no candidate."""

import torch
from torch import Tensor

from cmlm_plugin.decoding.sampling import Sampling
from cmlm_plugin.modules.padding import within


def candidate_lengths(
    log_probs: Tensor, count: int, shortest: Tensor, longest: Tensor, sampling: Sampling | None
) -> Tensor:
    """[B, C] lengths between the [B] limits: the likeliest, or each drawn by itself."""
    allowed = within(longest + 1, log_probs.size(1)) & ~within(shortest, log_probs.size(1))
    log_probs = log_probs.masked_fill(~allowed, -torch.inf)
    if sampling:
        return sampling.draw(log_probs.repeat_interleave(count, dim=0)).view(-1, count)
    best = log_probs.topk(min(count, log_probs.size(1)), dim=1).indices
    return best * allowed.gather(1, best)
