"""The parts that the encoder and the decoder share."""

from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from cmlm_plugin.modules.dropout import Dropout
from cmlm_plugin.modules.linear import Linear, Table
from cmlm_plugin.modules.settings import StackSettings

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}

Block = TypeVar("Block", bound=nn.Module)


class Residual(nn.Module, Generic[Block]):
    """x + block(x), normalised before the block or after the sum."""

    def __init__(self, block: Block, settings: StackSettings) -> None:
        super().__init__()
        self.block = block
        self.norm = nn.LayerNorm(settings.width, eps=settings.norm_eps)
        self.dropout = Dropout(settings.dropout)
        self.pre_norm = settings.pre_norm

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        if self.pre_norm:
            return self.dropout(self.block(self.norm(x), *context)) + x
        return self.norm(self.dropout(self.block(x, *context)) + x)


class FeedForward(nn.Module):
    def __init__(self, settings: StackSettings) -> None:
        super().__init__()
        self.widen = Linear(settings.width, settings.ffn_width)
        self.activation = ACTIVATIONS[settings.activation]()
        self.dropout = Dropout(settings.activation_dropout)
        self.narrow = Linear(settings.ffn_width, settings.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(self.dropout(self.activation(self.widen(x))))


class Stack(nn.Module):
    """What surrounds the layers: the embeddings below them and the norm above."""

    def __init__(self, settings: StackSettings, embed_tokens: Table | None = None) -> None:
        super().__init__()
        self.settings = settings
        width = settings.width
        self.embed_tokens = embed_tokens or Table(settings.mask + 1, width)
        self.embed_positions = Table(settings.max_positions, width)
        self.embed_languages = Table(settings.languages, width) if settings.languages else None
        self.dropout = Dropout(settings.dropout)
        self.norm = (
            nn.LayerNorm(width, eps=settings.norm_eps) if settings.pre_norm else nn.Identity()
        )

    def embed_places(self, positions: Tensor, languages: Tensor | None) -> Tensor:
        """The part of the input that no token affects. A translator has one language a side."""
        places = self.embed_positions(positions)
        if self.embed_languages is None:
            return places
        if languages is None:
            return places + self.embed_languages.weight[0]
        return places + self.embed_languages(languages).unsqueeze(1)
