"""Moving and marking padding."""

import torch
from torch import Tensor


def pad_on_right(tokens: Tensor, pad: int) -> Tensor:
    """Move each row's padding to its end, wherever it was."""
    return tokens.gather(1, tokens.eq(pad).argsort(dim=1, stable=True))


def within(lengths: Tensor, width: int) -> Tensor:
    """[...] lengths to a [..., width] mask that is true on the tokens."""
    return torch.arange(width, device=lengths.device) < lengths.unsqueeze(-1)


def round_up(rows: int) -> int:
    """One of 16 sizes to each doubling: oneDNN compiles and keeps a kernel for every shape."""
    step = 1 << max(1, rows.bit_length() - 5)
    return rows + -rows % step
