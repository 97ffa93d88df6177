"""The encoder: a LENGTH token, then the source."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cmlm_plugin.modules.attention import SelfAttention, rotations
from cmlm_plugin.modules.layers import FeedForward, Residual, Stack
from cmlm_plugin.modules.length import LengthHead
from cmlm_plugin.modules.padding import pad_on_right, within
from cmlm_plugin.modules.settings import StackSettings


@dataclass(frozen=True)
class Encoding:
    states: Tensor  # [B, S, D], without the LENGTH token
    lengths: Tensor  # [B]
    length_states: Tensor  # [B, D]


class EncoderLayer(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.self_attention = Residual(SelfAttention(settings), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, visible: Tensor, rotation: Tensor | None) -> Tensor:
        return self.feed_forward(self.self_attention(x, visible, rotation, None))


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
        x = self.dropout(torch.cat([self.length_head.token.expand(sentences, 1, -1), x], dim=1))
        visible = within(lengths + 1, width + 1)[:, None, None]
        rotation = rotations(positions, self.settings)
        for layer in self.layers:
            x = layer(x, visible, rotation)
        x = self.norm(x)
        return Encoding(x[:, 1:].contiguous(), lengths, x[:, 0])

    def predict_lengths(self, encoding: Encoding) -> Tensor:
        return self.length_head(encoding.length_states, encoding.lengths)
