"""Picking columns of each row by their scores."""

import torch
from torch import Tensor

from cmlm_plugin.modules.padding import within


def lowest(scores: Tensor, present: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` lowest scores. Of equal scores, the leftmost goes first."""
    order = scores.masked_fill(~present, torch.inf).argsort(dim=1, stable=True)
    return torch.empty_like(present).scatter_(1, order, within(counts, present.size(1))) & present


def at_random(present: Tensor, counts: Tensor) -> Tensor:
    return lowest(torch.rand_like(present, dtype=torch.float32), present, counts)


def highest(scores: Tensor) -> Tensor:
    """Each row's best column."""
    if scores.is_cpu:  # numpy's is vectorised, and five times as fast as torch's
        return torch.from_numpy(scores.detach().float().numpy().argmax(axis=1))
    return scores.argmax(dim=1)
