"""Checkpoints in the format that the Mask-Predict authors released in 2019."""

import re
from argparse import Namespace
from pathlib import Path

import torch
from torch import Tensor

from cmlm_plugin.checkpoints.loading import read_checkpoint
from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag_name
from cmlm_plugin.models.config import SIZES

Weights = dict[str, Tensor]

THEIR_MASK, FIRST_POSITION = 4, 2
# Their name for a part of a weight's name, and ours. Each applies in turn.
RENAMES = {
    r"layer_norms\.0|self_attn_layer_norm": "self_attention.norm",
    r"layer_norms\.1|final_layer_norm": "feed_forward.norm",
    r"encoder_attn_layer_norm": "cross_attention.norm",
    r"self_attn\.in_proj_": "self_attention.block.query_key_value.",
    r"self_attn\.out_proj": "self_attention.block.output",
    r"encoder_attn\.out_proj": "cross_attention.block.output",
    r"fc1": "feed_forward.block.widen",
    r"fc2": "feed_forward.block.narrow",
    r"gamma$": "weight",
    r"beta$": "bias",
    r"embed_lengths": "length_head.embed_lengths",
    r"embed_out$": "output.weight",
}
SIZE_FLAGS = [f"{side}_{size}" for side in ("encoder", "decoder") for size in SIZES]
SHARING = ["share_all_embeddings", "share_decoder_input_output_embed"]
# Switches of their program that make another network. Their released models use none.
UNSUPPORTED = [
    *("encoder_normalize_before", "decoder_normalize_before", "embedding_only"),
    *("no_enc_token_positional_embeddings", "no_dec_token_positional_embeddings"),
    *("encoder_embed_scale", "decoder_embed_scale", "adaptive_softmax_cutoff"),
]


class _Meter:
    """Stands in for the training statistics that their checkpoints pickle."""


def read(path: Path) -> tuple[Namespace, Weights]:
    """Their flags, and their weights under our names."""
    meters = [(_Meter, f"fairseq.meters.{kind}Meter") for kind in ("Average", "Time", "Stopwatch")]
    with torch.serialization.safe_globals([*meters]):
        checkpoint = read_checkpoint(path)
    args, weights = checkpoint.get("args"), checkpoint["model"]
    if not isinstance(args, Namespace) or "encoder.embed_lengths.weight" not in weights:
        raise UsageError(f"{path} is not a CMLM from the Mask-Predict authors' program.")
    for name in UNSUPPORTED:
        if getattr(args, name, None):
            raise UsageError(f"{path} was trained with {name}, which cmlm_paper does not have.")
    return args, _converted(weights)


def _converted(theirs: Weights) -> Weights:
    ours = {}
    for name, weight in theirs.items():
        weight = weight.float()
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if "embed_tokens" in name or name == "decoder.output.weight":
            words = torch.cat([weight[:THEIR_MASK], weight[THEIR_MASK + 1 :]])
            mask = weight[THEIR_MASK : THEIR_MASK + 1]
            ours[name] = torch.cat([words, mask]) if "embed_tokens" in name else words
        elif "embed_positions" in name:
            ours[name] = weight[FIRST_POSITION:]
        elif found := re.fullmatch(r"(.*)encoder_attn\.in_proj_(\w+)", name):
            block, width = f"{found[1]}cross_attention.block", len(weight) // 3
            ours[f"{block}.query.{found[2]}"] = weight[:width]
            ours[f"{block}.key_value.{found[2]}"] = weight[width:]
        elif not name.endswith(".version"):
            ours[name] = weight
    # The table of lengths has a row for each length from 0 up.
    lengths, positions = (
        "encoder.length_head.embed_lengths.weight",
        "decoder.embed_positions.weight",
    )
    longest = min(len(ours[lengths]) - 1, len(ours[positions]))
    return ours | {lengths: ours[lengths][: longest + 1], positions: ours[positions][:longest]}


def model_flags(args: Namespace, weights: Weights) -> list[str]:
    """The flags of fairseq-train that build this network."""
    values = {name: getattr(args, name) for name in SIZE_FLAGS} | {
        "max_source_positions": len(weights["encoder.embed_positions.weight"]),
        "max_target_positions": len(weights["decoder.embed_positions.weight"]),
    }
    flags = [f"{flag_name(name)}={value}" for name, value in values.items()]
    return ["--arch=cmlm_paper", *flags, *(flag_name(one) for one in SHARING if getattr(args, one))]
