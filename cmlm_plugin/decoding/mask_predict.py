"""Mask-predict (Ghazvininejad et al. 2019, section 3) over a batch. Shapes as in `modules`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.decoding.schedule import Passes, mask_counts, still_open
from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.padding import within
from cmlm_plugin.modules.selection import equals_previous, lowest

# Given [B * C, N] tokens and the flat indices of M of them: M tokens and log-probabilities.
Predict = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True, kw_only=True)
class Shortcuts:
    skip_idle: bool = True  # a pass that would see the last one's input; changes no output
    repeats_first: bool = False  # a token that equals its neighbour counts as least confident
    threshold: float | None = None  # a token at least this likely is never masked again
    prune: float | None = None  # a candidate whose score trails by more is dropped


class Refinement(NamedTuple):
    history: Tensor  # [passes, B * C, N], the tokens after each; anything beyond a row's length
    log_probs: Tensor  # the same shape; 0 beyond a row's length
    predicted: Tensor  # the same shape, true where the pass found a mask
    scores: Tensor  # [B, C], -inf where a candidate is out
    passes: Tensor  # [B * C]


def weaker_of_repeats(tokens: Tensor, log_probs: Tensor, present: Tensor) -> Tensor:
    """Of two equal neighbours, mark the less likely one."""
    repeats = (equals_previous(tokens) & present)[:, 1:]
    left = log_probs[:, :-1] < log_probs[:, 1:]
    return F.pad(repeats & left, (0, 1)) | F.pad(repeats & ~left, (1, 0))


def mask_predict(
    predict: Predict,
    start: Tensor,
    lengths: Tensor,
    passes: Passes,
    shortcuts: Shortcuts,
    mask: int,
    score: Callable[[Tensor, Tensor], Tensor] = torch.div,
    revise: bool = False,
    blank: int | None = None,
) -> Refinement:
    """Fill the masks of [B, N] `start` tokens at each of the [B, C] lengths; 0 is no candidate.

    `score` ranks the candidates by the sums of their log-probabilities and the numbers summed.
    With `revise`, each pass also predicts the visible tokens that were not given.
    Given CTC's `blank`, the masks follow `still_open` in place of the paper's counts.
    With fixed shapes nothing is read back from the device, so every pass runs.
    """
    fixed_shapes = hardware.wants_fixed_shapes(lengths.device)
    rows, tokens = lengths.flatten(), start.repeat_interleave(lengths.size(1), dim=0)
    present = within(rows, start.size(1))
    free = present & (tokens == mask)
    gaps, most_masked = free.sum(dim=1), passes.most_masked(start.size(1))
    steps = torch.arange(len(most_masked), device=rows.device).unsqueeze(1)
    schedule = mask_counts(gaps, passes.for_lengths(gaps), steps)
    log_probs = torch.zeros_like(free, dtype=torch.float32)
    last_inputs, passes_made, out = None, torch.zeros_like(rows), lengths == 0
    masked, history = free, []

    def scores() -> Tensor:
        sums = log_probs.sum(dim=1).view_as(lengths)
        return score(sums, gaps.clamp(min=1).view_as(lengths)).masked_fill(out, -torch.inf)

    for step, counts in enumerate(schedule):
        confidence = log_probs
        if step and shortcuts.repeats_first:
            confidence = log_probs - 1000 * weaker_of_repeats(tokens, log_probs, present)
        if step and blank is not None:
            masked = still_open(masked, log_probs, tokens != blank, free, shortcuts.threshold)
            masked &= (counts > 0).unsqueeze(1)
        else:
            masked = lowest(confidence, free, counts)
        if step and shortcuts.threshold is not None:
            masked &= confidence < math.log(shortcuts.threshold)
        if step and shortcuts.prune is not None:
            so_far = scores()
            out = out | (so_far < so_far.amax(dim=1, keepdim=True) - shortcuts.prune)
            masked &= ~out.view(-1, 1)
        unfinished = masked.any(dim=1)
        if not (fixed_shapes or unfinished.any()):
            break
        passes_made += unfinished

        inputs = tokens.masked_fill(masked, mask)
        renewed = free & unfinished.unsqueeze(1) if revise else masked
        if fixed_shapes:
            size = most_masked[0 if revise else step] * len(rows)
            wanted = renewed.flatten().nonzero_static(size=size, fill_value=-1).squeeze(1)
        else:
            if shortcuts.skip_idle and last_inputs is not None:
                renewed &= inputs.ne(last_inputs).any(dim=1, keepdim=True)
            wanted, last_inputs = renewed.flatten().nonzero().squeeze(1), inputs
        if len(wanted):
            new_tokens, new_log_probs = predict(inputs, wanted.clamp(min=0))
            tokens = torch.where(renewed, _placed(new_tokens, wanted, tokens), tokens)
            log_probs = torch.where(renewed, _placed(new_log_probs, wanted, log_probs), log_probs)
        history.append((tokens, log_probs, inputs == mask))
    drafts, confidence, predicted = map(
        torch.stack, zip(*history or [(tokens, log_probs, free)], strict=True)
    )
    return Refinement(drafts, confidence, predicted, scores(), passes_made)


def _placed(values: Tensor, places: Tensor, grid: Tensor) -> Tensor:
    """Values at the place -1, which only fills up a fixed shape, are dropped."""
    return F.pad(grid.flatten(), (1, 0)).scatter_(0, places + 1, values)[1:].view_as(grid)
