"""The encoder: a LENGTH token, then the source."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.attention import SelfAttention, Tokens, rotations
from cmlm_plugin.modules.layers import FeedForward, Residual, Stack
from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.length import LengthHead
from cmlm_plugin.modules.padding import pad_on_right
from cmlm_plugin.modules.settings import StackSettings


class Encoding(NamedTuple):
    states: Tensor  # [B, S, D], without the LENGTH token
    lengths: Tensor  # [B]
    length_states: Tensor  # [B, D]


class EncoderLayer(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.self_attention = Residual(SelfAttention(settings), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        return self.feed_forward(self.self_attention(x, tokens, None))


class Encoder(Stack):
    def __init__(self, settings: StackSettings, length_head: LengthHead) -> None:
        super().__init__(settings)
        self.length_head = length_head
        self.layers = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.layers))

    def forward(self, tokens: Tensor, languages: Tensor | None = None) -> Encoding:
        """Encode [B, S] tokens that are padded on either side."""
        tokens = pad_on_right(tokens, self.settings.pad)
        lengths = tokens.ne(self.settings.pad).sum(dim=1)
        sentences, width = tokens.shape
        positions = torch.arange(width + 1, device=tokens.device).unsqueeze(0)

        x = self.embed_tokens(tokens) + self.embed_places(positions[:, :-1], languages)
        x = torch.cat([self.length_head.token.expand(sentences, 1, -1), x], dim=1)
        layout = Layout(lengths + 1, width + 1)
        rotation = rotations(positions, self.settings)
        flat = Tokens(layout, None if rotation is None else layout.pack(rotation))
        x = self.dropout(layout.pack(x))
        for layer in self.layers:
            x = layer(x, flat)
        x = layout.spread(self.norm(x))
        return Encoding(x[:, 1:].contiguous(), lengths, x[:, 0])

    def predict_lengths(self, encoding: Encoding) -> Tensor:
        return self.length_head(encoding.length_states, encoding.lengths)
