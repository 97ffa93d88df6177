"""How many passes a sentence gets, and how many tokens each pass predicts."""

import functools
import re
from dataclasses import dataclass

import torch
from torch import Tensor

from cmlm_plugin.errors import UsageError

RULE_NAMES = "N, N/k (as in N/4), sqrt or log2"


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
