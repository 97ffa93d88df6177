"""Decoder inputs that depend on the target's length, which a causal decoder must never see."""

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.linear import Table
from cmlm_plugin.modules.padding import within

COPY_WEIGHT = 0.05


def copy_source(encoding: Encoding, lengths: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """For each target position, a Gaussian mean of the source states at the same proportion.

    [B, C] lengths give [B, C, width, D].
    """
    states = encoding.states
    targets = torch.arange(width, device=states.device) + 0.5
    sources = torch.arange(states.size(1), device=states.device) + 0.5
    centres = targets * (encoding.lengths.unsqueeze(1) / lengths).unsqueeze(2)
    closeness = -0.5 * (centres.flatten(1).unsqueeze(2) - sources).square()
    # Far weights would be denormal numbers, which slow a CPU's matrix product many times over.
    near = within(encoding.lengths, states.size(1)).unsqueeze(1) & (closeness > -20)
    weights = closeness.masked_fill(~near, -1e4).to(dtype).softmax(dim=2)
    return torch.bmm(weights, states.to(dtype)).type_as(states).unflatten(1, (-1, width))


class LengthCues(nn.Module):
    """Tells a masked position roughly what it translates, and how far away the end is."""

    def __init__(self, max_positions: int, width: int) -> None:
        super().__init__()
        self.embed_distances = Table(max_positions, width)

    def forward(self, encoding: Encoding, lengths: Tensor, width: int) -> Tensor:
        distances = lengths.unsqueeze(2) - 1 - torch.arange(width, device=lengths.device)
        cues = self.embed_distances(distances.clamp(min=0))
        # In fp32 the rounding would depend on the batch's padding, and int8 would amplify it.
        dtype = torch.float64 if cues.is_cpu and not self.training else cues.dtype
        copied = copy_source(encoding, lengths.clamp(min=1), width, dtype)
        return cues.add(copied, alpha=COPY_WEIGHT).flatten(0, 1)
