"""The named sizes.

Each has its own config class, because fairseq-hydra-train gives every architecture that is
registered by a function the base sizes.
"""

from dataclasses import dataclass

from fairseq.models import register_model

from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.models.config import ModelConfig


@dataclass
class TinyConfig(ModelConfig):
    encoder_layers: int = 3
    decoder_layers: int = 3
    encoder_embed_dim: int = 128
    encoder_ffn_embed_dim: int = 512
    encoder_attention_heads: int = 4


@dataclass
class SmallConfig(ModelConfig):
    encoder_embed_dim: int = 256
    encoder_ffn_embed_dim: int = 1024
    encoder_attention_heads: int = 4


@dataclass
class BigConfig(ModelConfig):
    encoder_embed_dim: int = 1024
    encoder_ffn_embed_dim: int = 4096
    encoder_attention_heads: int = 16


@dataclass
class PaperConfig(ModelConfig):
    paper_network: bool = True
    dropout: float = 0.3


ARCHITECTURES = {
    "cmlm_tiny": TinyConfig,
    "cmlm_small": SmallConfig,
    "cmlm_base": ModelConfig,
    "cmlm_big": BigConfig,
    "cmlm_paper": PaperConfig,
}

for name, config in ARCHITECTURES.items():
    # fairseq keeps the config on the model's class, so each size needs a class too.
    register_model(name, dataclass=config)(type(CMLMModel.__name__, (CMLMModel,), {}))
