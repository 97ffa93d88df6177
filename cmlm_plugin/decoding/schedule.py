"""How many passes a sentence gets, and what each pass predicts."""

import functools
import math
import re
from dataclasses import dataclass

import torch
from torch import Tensor

from cmlm_plugin.errors import UsageError
from cmlm_plugin.modules.selection import lowest

RULE_NAMES = "N, N/k (as in N/4), sqrt or log2"
SURE = 0.7  # a slot's probability; validation BLEU is level from 0.65 to 0.8


@dataclass(frozen=True)
class Passes:
    """T: a fixed number, or a rule of the length N, rounded up. With both, the lesser."""

    most: int | None = None
    rule: str | None = None

    def __post_init__(self) -> None:
        if self.rule is not None and not re.fullmatch(r"N(/[1-9]\d*)?|sqrt|log2", self.rule):
            raise UsageError(f"passes by length must be {RULE_NAMES}, not {self.rule!r}.")

    def for_lengths(self, lengths: Tensor) -> Tensor:
        if self.rule is None:
            assert self.most is not None
            return torch.full_like(lengths, self.most)
        if self.rule == "sqrt":
            passes = lengths.float().sqrt()
        elif self.rule == "log2":
            passes = lengths.float().log2()
        else:
            passes = lengths / int(self.rule.partition("/")[2] or 1)
        return passes.ceil().clamp(min=1, max=self.most).long()

    @functools.cache  # noqa: B019  (a run has few schedules)
    def most_masked(self, width: int) -> list[int]:
        """For each pass, the most tokens that it predicts in a sentence of up to `width`."""
        lengths = torch.arange(1, width + 1)
        passes = self.for_lengths(lengths)
        steps = torch.arange(int(passes.max())).unsqueeze(1)
        return mask_counts(lengths, passes, steps).amax(dim=1).tolist()


def mask_counts(lengths: Tensor, passes: Tensor, step: Tensor | int) -> Tensor:
    """Tokens to predict in pass `step`: all at first, then linearly fewer, and none after the last.

    The arithmetic is in integers, because floats get N=10, T=10, t=8 wrong.
    """
    counts = (lengths * (passes - step) // passes).clamp(min=1)
    return counts * (step < passes)


def still_open(
    masked: Tensor, log_probs: Tensor, words: Tensor, free: Tensor, sure: float | None = None
) -> Tensor:
    """Of the CTC slots that a pass found `masked`, those to mask again. All are [rows, slots].

    The sure slots settle, and so does the first of the `words` in each run of unsure ones. The
    paper's counts would spend the passes on blanks and easy words, and leave each hard phrase to
    be guessed whole in the last. As in the paper, a row always masks its weakest `free` slot if
    it has no other.
    """
    unsure = masked & (log_probs < math.log(sure or SURE))
    words_so_far = (unsure & words).cumsum(dim=1)
    before_run = words_so_far.masked_fill(unsure, 0).cummax(dim=1).values
    left = unsure & ~(words & (words_so_far == before_run + 1))
    return left | lowest(log_probs, free, (~left.any(dim=1)).long())
