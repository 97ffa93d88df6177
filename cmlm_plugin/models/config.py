"""The model's flags, and their translation into the network's settings."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Optional

from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass

from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, flag_name, require_at_least, require_fraction
from cmlm_plugin.modules.layers import ACTIVATIONS
from cmlm_plugin.modules.settings import StackSettings

SIZES = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
MOST_STRETCH = 4


@dataclass
class ModelFlags(FairseqDataclass):
    encoder_layers: int = flag(6, "encoder layers")
    encoder_embed_dim: int = flag(512, "encoder width")
    encoder_ffn_embed_dim: int = flag(2048, "width of the encoder's feed-forward blocks")
    encoder_attention_heads: int = flag(8, "encoder attention heads")
    decoder_layers: int = flag(6, "decoder layers")
    decoder_embed_dim: Optional[int] = flag(None, "decoder width (default: the encoder's)")
    decoder_ffn_embed_dim: Optional[int] = flag(
        None, "width of the decoder's feed-forward blocks (default: the encoder's)"
    )
    decoder_attention_heads: Optional[int] = flag(
        None, "decoder attention heads (default: the encoder's)"
    )
    activation_fn: str = flag("gelu", "gelu or relu")
    dropout: float = flag(0.1, "dropout on the embeddings and on each block's output")
    attention_dropout: float = flag(0.0, "dropout on attention weights")
    activation_dropout: float = flag(0.0, "dropout inside the feed-forward blocks")
    share_all_embeddings: bool = flag(False, "one table for source, target and output words")
    share_decoder_input_output_embed: bool = flag(False, "one table for target and output words")
    paper_network: bool = flag(False, "the Mask-Predict paper's network, at any size")
    left_to_right: bool = flag(False, "a causal decoder, decoded by beam search")
    ctc_stretch: Optional[float] = flag(
        None, "give the decoder this many slots for each target token, and align by CTC"
    )
    glancing: float = flag(0.0, "the share of sentences whose masks follow the model's own errors")
    correction: float = flag(
        0.0, "the share of visible tokens that are the model's own guesses, to be restored"
    )
    encoder_lang: Optional[str] = flag(
        None, "the pre-trained language that the source is in (default: --source-lang)"
    )
    decoder_lang: Optional[str] = flag(
        None, "the pre-trained language that the target is in (default: --target-lang)"
    )


@dataclass
class ModelConfig(ModelFlags):
    """The task fills these in when training starts, and the checkpoint keeps them."""

    trained_by: Optional[str] = None
    max_source_positions: int = 1024
    max_target_positions: int = 1024


def languages(cfg: ModelConfig, side: str) -> list[str]:
    """The names of a side's language embeddings, in row order."""
    return getattr(cfg, f"{side}_lang").split(",")


def check_objective(cfg: ModelConfig) -> None:
    require_fraction(cfg, "glancing", "correction", one_allowed=True)
    if cfg.ctc_stretch is not None and not 1 < cfg.ctc_stretch <= MOST_STRETCH:
        raise UsageError(
            f"--ctc-stretch must be above 1 and at most {MOST_STRETCH}, not {cfg.ctc_stretch}."
        )
    for name in ("ctc_stretch", "glancing", "correction"):
        if getattr(cfg, name) and (cfg.left_to_right or cfg.trained_by != "cmlm"):
            raise UsageError(f"{flag_name(name)} needs --task cmlm without --left-to-right.")
    if cfg.glancing == 1 and cfg.correction:
        raise UsageError("--glancing 1 leaves no sentence for --correction. Lower it.")


def stack_settings(cfg: ModelConfig, side: str, dictionary: Dictionary) -> StackSettings:
    """The checked settings of the "encoder" or the "decoder"."""
    sizes = {}
    for size in SIZES:
        given = getattr(cfg, f"{side}_{size}")
        sizes[f"{side}_{size}"] = getattr(cfg, f"encoder_{size}") if given is None else given
    require_at_least(1, SimpleNamespace(**sizes), *sizes)
    require_fraction(cfg, "dropout", "attention_dropout", "activation_dropout")
    if cfg.activation_fn not in ACTIVATIONS:
        raise UsageError(f"--activation-fn must be gelu or relu, not {cfg.activation_fn}.")

    layers, width, ffn_width, heads = sizes.values()
    fast = not cfg.paper_network
    # Rotary positions turn a head's features in pairs.
    if width % (step := 2 * heads if fast else heads):
        raise UsageError(
            f"--{side}-embed-dim must be a multiple of {step} for {heads} heads, not {width}."
        )
    return StackSettings(
        vocab_size=len(dictionary),
        pad=dictionary.pad(),
        max_positions=cfg.max_source_positions if side == "encoder" else cfg.max_target_positions,
        layers=layers,
        width=width,
        ffn_width=ffn_width,
        heads=heads,
        pre_norm=fast,
        norm_eps=1e-5 if fast else 1e-12,
        rotary=fast,
        languages=len(languages(cfg, side)) if fast else 0,
        activation=cfg.activation_fn,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
    )
