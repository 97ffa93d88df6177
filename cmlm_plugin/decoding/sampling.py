"""Drawing at random from the likeliest choices."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    top_k: int | None = None
    top_p: float | None = None  # the fewest choices whose probabilities add up to this

    def draw(self, log_probs: Tensor) -> Tensor:
        """One column from each row. The rows need not be normalised."""
        columns = None
        if self.top_k or self.top_p:
            count = min(self.top_k or log_probs.size(1), log_probs.size(1))
            log_probs, columns = log_probs.topk(count, dim=1)
        probs = log_probs.softmax(dim=1)
        if self.top_p:
            probs = probs.masked_fill(probs.cumsum(dim=1) - probs >= self.top_p, 0)
        # torch.multinomial draws in this way too, but makes the host wait while it checks.
        waits = torch.empty_like(probs).exponential_().clamp(min=1e-30)
        drawn = (probs / waits).argmax(dim=1, keepdim=True)
        return (drawn if columns is None else columns.gather(1, drawn)).squeeze(1)
