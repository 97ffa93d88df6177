"""Mask-predict (Ghazvininejad et al. 2019, section 3) over a batch. Shapes as in `modules`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cmlm_plugin.decoding.schedule import mask_counts
from cmlm_plugin.modules.padding import within

# Given [rows, N] tokens and the flat indices of the M masked ones: M tokens and log-probabilities.
Predict = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Refinement:
    tokens: Tensor  # [rows, N]; anything beyond a row's length
    log_probs: Tensor  # [rows, N]; 0 beyond a row's length
    history: list[Tensor]  # the tokens after each pass


def likeliest_lengths(
    log_probs: Tensor, count: int, shortest: int, longest: Tensor
) -> tuple[Tensor, Tensor]:
    """The [B, C] best lengths from `shortest` to the [B] `longest`, and which of them are real.

    Where the range holds fewer than C lengths, the best one fills the spare places.
    """
    allowed = within(longest + 1, log_probs.size(1))
    allowed[:, :shortest] = False
    best = log_probs.masked_fill(~allowed, -torch.inf).topk(min(count, log_probs.size(1)), dim=1)
    real = allowed.gather(1, best.indices)
    return torch.where(real, best.indices, best.indices[:, :1]), real


def least_confident(log_probs: Tensor, present: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` lowest scores. Of equal scores, the leftmost goes first."""
    order = log_probs.masked_fill(~present, torch.inf).argsort(dim=1, stable=True)
    return torch.empty_like(present).scatter_(1, order, within(counts, present.size(1)))


def mask_predict(predict: Predict, present: Tensor, passes: Tensor, *, mask: int) -> Refinement:
    """Fill the `present` positions of each row in that row's number of passes."""
    lengths = present.sum(dim=1)
    schedule = torch.stack([mask_counts(lengths, passes, t) for t in range(int(passes.max()))])
    # The sizes are read back once, so that no pass has to wait for a GPU.
    totals = schedule.sum(dim=1).tolist()

    tokens = torch.full_like(present, mask, dtype=torch.long)
    log_probs = torch.zeros_like(present, dtype=torch.float32)
    history = []
    for counts, total in zip(schedule, totals, strict=True):
        masked = least_confident(log_probs, present, counts)
        wanted = masked.flatten().nonzero_static(size=total).squeeze(1)
        tokens = tokens.masked_fill(masked, mask)
        new_tokens, new_log_probs = predict(tokens, wanted)
        tokens.view(-1)[wanted] = new_tokens
        log_probs.view(-1)[wanted] = new_log_probs
        history.append(tokens)
    return Refinement(tokens, log_probs, history)
