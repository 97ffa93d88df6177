"""Everything that decides the network's shape and behaviour."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StackSettings:
    """The encoder's or the decoder's settings."""

    vocab_size: int
    pad: int
    max_positions: int
    layers: int
    width: int
    ffn_width: int
    heads: int
    pre_norm: bool
    norm_eps: float
    rotary: bool
    languages: int  # 0 for no language embedding
    activation: str
    dropout: float
    attention_dropout: float
    activation_dropout: float

    @property
    def mask(self) -> int:
        """The mask symbol follows the dictionary's words, so no dictionary has to change."""
        return self.vocab_size
