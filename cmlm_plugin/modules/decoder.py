"""The decoder. All that stays the same from pass to pass is computed once, ahead of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.attention import (
    Cache,
    CrossAttention,
    KeysValues,
    SelfAttention,
    rotations,
)
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.layers import FeedForward, Residual, Stack
from cmlm_plugin.modules.length_cues import LengthCues
from cmlm_plugin.modules.linear import Table
from cmlm_plugin.modules.padding import within
from cmlm_plugin.modules.settings import StackSettings


@dataclass(frozen=True)
class Source:
    """The encoded source as each layer reads it."""

    layers: list[KeysValues]
    visible: Tensor  # [B, 1, 1, S]

    def select(self, rows: Tensor) -> "Source":
        return Source([layer.select(rows) for layer in self.layers], self.visible[rows])


@dataclass(frozen=True)
class Frame:
    """The target's positions without their tokens. Each tensor broadcasts over B * C rows."""

    inputs: Tensor  # [B * C, N, D]
    visible: Tensor | None  # [B * C, 1, N, N]
    rotation: Tensor | None


class DecoderLayer(nn.Module):
    def __init__(self, settings: StackSettings, source_width: int) -> None:
        super().__init__()
        self.self_attention = Residual(SelfAttention(settings), settings)
        self.cross_attention = Residual(CrossAttention(settings, source_width), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(
        self,
        x: Tensor,
        frame: Frame,
        source: KeysValues,
        source_visible: Tensor,
        cache: Cache | None,
        wanted: Tensor | None,
    ) -> Tensor:
        x = self.self_attention(x, frame.visible, frame.rotation, cache)
        x = self.cross_attention(x, source, source_visible)
        return self.feed_forward(x if wanted is None else x.flatten(0, 1).index_select(0, wanted))


class Decoder(Stack):
    def __init__(
        self,
        settings: StackSettings,
        *,
        source_width: int,
        length_cues: bool,
        embed_tokens: Table | None,
        tie_output: bool,
    ) -> None:
        super().__init__(settings, embed_tokens)
        width = settings.width
        self.length_cues = LengthCues(settings.max_positions, width) if length_cues else None
        self.layers = nn.ModuleList(
            DecoderLayer(settings, source_width) for _ in range(settings.layers)
        )
        self.output = None if tie_output else Table(settings.vocab_size, width)

    def read(self, encoding: Encoding) -> Source:
        states = encoding.states
        layers = [layer.cross_attention.block.read(states) for layer in self.layers]  # type: ignore[union-attr,operator]
        return Source(layers, within(encoding.lengths, states.size(1))[:, None, None])

    def frame(
        self, positions: Tensor, visible: Tensor | None, languages: Tensor | None = None
    ) -> Frame:
        """A frame of [rows, N] positions that says nothing of where the target ends."""
        inputs = self.embed_places(positions, languages)
        return Frame(inputs, visible, rotations(positions, self.settings))

    def sentence_frame(self, encoding: Encoding, lengths: Tensor, width: int) -> Frame:
        """The frame of whole translations of [B, C] lengths, whose tokens all see each other."""
        positions = torch.arange(width, device=lengths.device).unsqueeze(0)
        frame = self.frame(positions, within(lengths.flatten(), width)[:, None, None])
        if self.length_cues is None:
            return frame
        inputs = frame.inputs + self.length_cues(encoding, lengths, width)
        return Frame(inputs, frame.visible, frame.rotation)

    def forward(
        self,
        tokens: Tensor,
        frame: Frame,
        source: Source,
        *,
        wanted: Tensor | None = None,
        caches: Sequence[Cache] | None = None,
    ) -> Tensor:
        """[B * C, N] tokens to their states, or to the [M, D] ones at flat `wanted` indices."""
        x = self.dropout(self.embed_tokens(tokens) + frame.inputs)
        for index, layer in enumerate(self.layers):
            cache = caches[index] if caches else None
            kept = wanted if index == len(self.layers) - 1 else None
            x = layer(x, frame, source.layers[index], source.visible, cache, kept)
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        """Scores of the dictionary's words. The mask is not one, so it is never predicted."""
        return (self.output or self.embed_tokens).score(states, self.settings.vocab_size)
