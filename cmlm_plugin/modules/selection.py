"""Picking columns of each row."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.modules.padding import within


def lowest(scores: Tensor, present: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` lowest scores. Of equal scores, the leftmost goes first."""
    order = scores.masked_fill(~present, torch.inf).argsort(dim=1, stable=True)
    return torch.empty_like(present).scatter_(1, order, within(counts, present.size(1))) & present


def draws(like: Tensor) -> Tensor:
    return torch.rand_like(like, dtype=torch.float32)


def at_random(present: Tensor, counts: Tensor) -> Tensor:
    return lowest(draws(present), present, counts)


def equals_previous(tokens: Tensor) -> Tensor:
    return F.pad(tokens[..., 1:] == tokens[..., :-1], (1, 0))


def highest(scores: Tensor) -> Tensor:
    """Each row's best column."""
    if scores.is_cpu:  # numpy's is vectorised, and five times as fast as torch's
        return torch.from_numpy(scores.detach().float().numpy().argmax(axis=1))
    return scores.argmax(dim=1)
