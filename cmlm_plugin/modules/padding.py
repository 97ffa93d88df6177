"""Moving and marking padding."""

import torch
from torch import Tensor


def pad_on_right(tokens: Tensor, pad: int) -> Tensor:
    """Move each row's padding to its end, wherever it was."""
    return tokens.gather(1, tokens.eq(pad).argsort(dim=1, stable=True))


def within(lengths: Tensor, width: int) -> Tensor:
    """[...] lengths to a [..., width] mask that is true on the tokens."""
    return torch.arange(width, device=lengths.device) < lengths.unsqueeze(-1)
