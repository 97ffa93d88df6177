"""Self-attention with rotary positions, and cross-attention to a source that is read once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cmlm_plugin.modules.linear import Linear
from cmlm_plugin.modules.settings import StackSettings


class KeysValues(NamedTuple):
    keys: Tensor  # [B, H, tokens, D/H]
    values: Tensor

    def select(self, rows: Tensor) -> "KeysValues":
        return KeysValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


@dataclass
class Cache:
    """One layer's earlier steps in left-to-right decoding."""

    past: KeysValues | None = None

    def extend(self, step: KeysValues) -> KeysValues:
        if self.past is not None:
            step = KeysValues(
                *(torch.cat(pair, dim=2) for pair in zip(self.past, step, strict=True))
            )
        self.past = step
        return step


def rotations(positions: Tensor, settings: StackSettings) -> Tensor | None:
    """[rows, tokens] positions to unit complex numbers that turn pairs of features."""
    if not settings.rotary:
        return None
    pairs = settings.width // settings.heads // 2
    speeds = 10_000.0 ** (torch.arange(pairs, device=positions.device) / -pairs)
    angles = positions[:, :, None, None, None] * speeds
    return torch.polar(torch.ones_like(angles), angles)


class Attention(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.dropout = settings.attention_dropout
        self.output = Linear(settings.width, settings.width)

    def attend(self, queries: Tensor, memory: KeysValues, visible: Tensor | None) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(queries, *memory, visible, dropout)
        return self.output(mixed.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__(settings)
        self.query_key_value = Linear(settings.width, 3 * settings.width)

    def forward(
        self, x: Tensor, visible: Tensor | None, rotation: Tensor | None, cache: Cache | None
    ) -> Tensor:
        projected = self.query_key_value(x).unflatten(2, (3, self.heads, -1))
        pair, values = projected.split([2, 1], dim=2)
        if rotation is not None:
            turned = torch.view_as_complex(pair.float().unflatten(4, (-1, 2))) * rotation
            pair = torch.view_as_real(turned).flatten(4).type_as(values)
        queries, keys = (part.transpose(1, 2) for part in pair.unbind(2))
        memory = KeysValues(keys, values.squeeze(2).transpose(1, 2))
        return self.attend(queries, cache.extend(memory) if cache else memory, visible)


class CrossAttention(Attention):
    def __init__(self, settings: StackSettings, source_width: int) -> None:
        super().__init__(settings)
        self.query = Linear(settings.width, settings.width)
        self.key_value = Linear(source_width, 2 * settings.width)

    def read(self, source: Tensor) -> KeysValues:
        projected = self.key_value(source).unflatten(2, (2, self.heads, -1))
        return KeysValues(*(part.transpose(1, 2) for part in projected.unbind(2)))

    def forward(self, x: Tensor, source: KeysValues, visible: Tensor) -> Tensor:
        # A sentence's C candidates are laid end to end, so they share one copy of its keys.
        sentences, heads, _, head_width = source.keys.shape
        queries = self.query(x).view(sentences, -1, heads, head_width).transpose(1, 2)
        return self.attend(queries, source, visible).view(x.shape)
