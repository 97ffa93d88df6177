"""The LENGTH token, and the prediction of the target's length from its final state."""

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.linear import Table


class LengthHead(nn.Module):
    """The paper scores each length N. `offsets` adds a score for N - S, which is learned sooner."""

    def __init__(self, width: int, *, max_source: int, max_target: int, offsets: bool) -> None:
        super().__init__()
        self.max_source = max_source
        self.embed_lengths = Table(max_target + 1, width)
        self.embed_offsets = Table(max_source + max_target + 1, width) if offsets else None

    @property
    def token(self) -> Tensor:
        """No target has length 0, so that row is the LENGTH token's embedding."""
        return self.embed_lengths.weight[0]

    def forward(self, states: Tensor, source_lengths: Tensor) -> Tensor:
        """[B, D] states to [B, max_target + 1] log-probabilities, indexed by the length."""
        logits = self.embed_lengths.score(states).float()
        lengths = torch.arange(logits.size(1), device=states.device)
        if self.embed_offsets is not None:
            offsets = lengths - source_lengths.unsqueeze(1) + self.max_source
            logits = logits + self.embed_offsets.score(states).gather(1, offsets)
        return logits.masked_fill(lengths == 0, -torch.inf).log_softmax(dim=1)
