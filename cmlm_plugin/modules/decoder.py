"""The decoder. All that stays the same from pass to pass is computed once, ahead of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.attention import (
    Cache,
    CrossAttention,
    Memory,
    SelfAttention,
    Tokens,
    rotations,
)
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.layers import FeedForward, Residual, Stack
from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.length_cues import LengthCues
from cmlm_plugin.modules.linear import Table
from cmlm_plugin.modules.settings import StackSettings

Source = list[Memory]  # the encoded source as each layer reads it


@dataclass(frozen=True)
class Frame:
    """The target's positions without their tokens. A grid of one row stands for all B * C."""

    layout: Layout
    inputs: Tensor  # [B * C, N, D]
    rotation: Tensor | None
    causal: bool

    def narrowed_to(self, wanted: Tensor) -> "Frame":
        """Without the rows that hold none of these flat indices, if that saves work."""
        lengths, width = self.layout.lengths, self.layout.width
        if not self.layout.packed:
            return self
        needed = torch.zeros_like(lengths).index_fill_(0, wanted // width, 1)
        return replace(self, layout=Layout(lengths * needed, width))


class DecoderLayer(nn.Module):
    def __init__(self, settings: StackSettings, source_width: int) -> None:
        super().__init__()
        self.self_attention = Residual(SelfAttention(settings), settings)
        self.cross_attention = Residual(CrossAttention(settings, source_width), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(
        self, x: Tensor, tokens: Tokens, source: Memory, cache: Cache | None, wanted: Tensor | None
    ) -> Tensor:
        x = self.self_attention(x, tokens, cache)
        x = self.cross_attention(x, tokens.layout, source)
        return self.feed_forward(x if wanted is None else x.index_select(0, wanted))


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

    @property
    def output_table(self) -> Table:
        return self.output or self.embed_tokens

    def read(self, encoding: Encoding) -> Source:
        layout = Layout(encoding.lengths, encoding.states.size(1))
        states = layout.pack(encoding.states)
        return [layer.cross_attention.block.read(states, layout) for layer in self.layers]  # type: ignore[union-attr,operator]

    def frame(
        self,
        lengths: Tensor,
        width: int,
        *,
        causal: bool,
        positions: Tensor | None = None,
        languages: Tensor | None = None,
    ) -> Frame:
        """A frame of [rows] lengths whose inputs say nothing of where the target ends."""
        if positions is None:
            positions = torch.arange(width, device=lengths.device).unsqueeze(0)
        inputs = self.embed_places(positions, languages)
        return Frame(Layout(lengths, width), inputs, rotations(positions, self.settings), causal)

    def sentence_frame(self, encoding: Encoding, lengths: Tensor, width: int) -> Frame:
        """The frame of whole translations of [B, C] lengths, whose tokens all see each other."""
        frame = self.frame(lengths.flatten(), width, causal=False)
        if self.length_cues is None:
            return frame
        return replace(frame, inputs=frame.inputs + self.length_cues(encoding, lengths, width))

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
        layout = frame.layout
        rotation = None if frame.rotation is None else layout.pack(frame.rotation)
        flat = Tokens(layout, rotation, frame.causal)
        x = self.dropout(self.embed_tokens(layout.pack(tokens)) + layout.pack(frame.inputs))
        for index, layer in enumerate(self.layers):
            last = wanted is not None and index == len(self.layers) - 1
            kept = layout.find(wanted) if last else None  # type: ignore[arg-type]
            x = layer(x, flat, source[index], caches[index] if caches else None, kept)
        return layout.spread(self.norm(x)) if wanted is None else self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        """[M, D] states to scores of the dictionary's words, among which the mask is not."""
        return self.output_table.score(states, self.settings.vocab_size)
