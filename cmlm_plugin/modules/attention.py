"""Self-attention with rotary positions, and cross-attention to a source that is read once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.linear import Linear
from cmlm_plugin.modules.settings import StackSettings

# Not cuDNN's, which builds a plan for every shape of batch.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Memory(NamedTuple):
    """What queries attend to."""

    keys: Tensor  # [tokens, H, D/H]
    values: Tensor
    layout: Layout

    def select(self, rows: Tensor) -> "Memory":
        old = self.layout
        new = Layout(old.lengths[rows], old.width)
        keys, values = (new.pack(old.spread(part)[rows]) for part in (self.keys, self.values))
        return Memory(keys, values, new)


@dataclass
class Cache:
    """One layer's earlier steps in left-to-right decoding."""

    past: Tensor | None = None  # [rows, steps, 2, H, D/H]

    def extend(self, step: Memory) -> Memory:
        newest = step.layout.spread(torch.stack([step.keys, step.values], dim=1))
        self.past = newest if self.past is None else torch.cat([self.past, newest], dim=1)
        steps = self.past.size(1)
        keys, values = self.past.flatten(0, 1).unbind(1)
        return Memory(keys, values, Layout(step.layout.lengths * steps, steps))


class Tokens(NamedTuple):
    """What self-attention knows of its tokens besides their states."""

    layout: Layout
    rotation: Tensor | None  # flat, as the states are
    causal: bool = False


def rotations(positions: Tensor, settings: StackSettings) -> Tensor | None:
    """[rows, tokens] positions to unit complex numbers that turn pairs of features."""
    if not settings.rotary:
        return None
    pairs = settings.width // settings.heads // 2
    exponents = torch.arange(pairs, device=positions.device) / -pairs
    angles = positions[:, :, None, None, None] * torch.full_like(exponents, 10_000).pow(exponents)
    return torch.polar(torch.ones_like(angles), angles)


class Attention(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.dropout = settings.attention_dropout
        self.output = Linear(settings.width, settings.width)

    def attend(self, queries: Tensor, layout: Layout, memory: Memory, causal: bool) -> Tensor:
        """Each row of the memory serves an equal run of rows: a sentence's candidates or beams."""
        drops = self.training and self.dropout > 0
        if layout.packed and not drops and queries.dtype != torch.float64:
            from cmlm_plugin.modules.kernels.attention import attend

            key_bounds = memory.layout.bounds
            sharing = (len(layout.bounds) - 1) // (len(key_bounds) - 1)
            parts = queries.float(), memory.keys.float(), memory.values.float()
            mixed = attend(*parts, layout.bounds[::sharing], key_bounds, causal).type_as(queries)
        else:
            mixed = self._attend_padded(queries, layout, memory, causal)
        return self.output(mixed.flatten(1))

    def _attend_padded(
        self, queries: Tensor, layout: Layout, memory: Memory, causal: bool
    ) -> Tensor:
        keys, values = (memory.layout.spread(part) for part in (memory.keys, memory.values))
        queries = layout.spread(queries).reshape(len(keys), -1, *keys.shape[2:])
        q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
        with sdpa_kernel(KERNELS):
            mixed = F.scaled_dot_product_attention(
                q,
                k,
                v,
                attn_mask=None if causal else memory.layout.present[:, None, None],
                dropout_p=self.dropout if self.training else 0.0,
                is_causal=causal,
            )
        return layout.pack(mixed.transpose(1, 2).reshape(len(layout.lengths), layout.width, -1))


class SelfAttention(Attention):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__(settings)
        self.query_key_value = Linear(settings.width, 3 * settings.width)

    def forward(self, x: Tensor, tokens: Tokens, cache: Cache | None) -> Tensor:
        pair, values = (
            self.query_key_value(x).view(len(x), 3, self.heads, -1).split_with_sizes([2, 1], 1)
        )
        if tokens.rotation is not None:
            turned = (
                torch.view_as_complex(torch.unflatten(pair.float(), 3, (-1, 2))) * tokens.rotation
            )
            pair = torch.view_as_real(turned).flatten(3).type_as(values)
        queries, keys = pair.unbind(1)
        memory = Memory(keys, values.squeeze(1), tokens.layout)
        if cache is not None:
            return self.attend(queries, tokens.layout, cache.extend(memory), causal=False)
        return self.attend(queries, tokens.layout, memory, tokens.causal)


class CrossAttention(Attention):
    def __init__(self, settings: StackSettings, source_width: int) -> None:
        super().__init__(settings)
        self.query = Linear(settings.width, settings.width)
        self.key_value = Linear(source_width, 2 * settings.width)

    def read(self, source: Tensor, layout: Layout) -> Memory:
        keys, values = self.key_value(source).view(len(source), 2, self.heads, -1).unbind(1)
        return Memory(keys, values, layout)

    def forward(self, x: Tensor, layout: Layout, source: Memory) -> Tensor:
        return self.attend(self.query(x).view(len(x), self.heads, -1), layout, source, causal=False)
