"""Fitting a checkpoint's weights to a model, or saying what differs."""

from collections.abc import Mapping

from torch import Tensor

from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag_name
from cmlm_plugin.models.stamp import PREFIX, stamped

SHARING = "--share-all-embeddings or --share-decoder-input-output-embed"
# The first part of a weight's name that matches tells the flag that shapes it.
SHAPED_BY = {
    "embed_tokens": "--{side}-embed-dim",
    "embed_positions": "--max-{end}-positions",
    "length_head": "--max-target-positions",
    "feed_forward": "--{side}-ffn-embed-dim",
}


def fit_weights(saved: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The saved weights, with the model's own stamp and the embeddings of its languages."""
    fitted = dict(saved)
    for side in ("encoder", "decoder"):
        key = f"{side}.embed_languages.weight"
        if key in saved and key in own:
            known, wanted = (stamped(one, f"{side}_lang").split(",") for one in (saved, own))
            fitted[key] = saved[key][_language_rows(known, wanted, side)]
    if difference := _difference(fitted, own):
        raise UsageError(f"the checkpoint does not fit this model: {difference}.")
    return fitted | {key: value for key, value in own.items() if key.startswith(PREFIX)}


def _language_rows(known: list[str], wanted: list[str], side: str) -> list[int]:
    if len(known) == 1:
        return [0] * len(wanted)
    for language in wanted:
        if language not in known:
            raise UsageError(
                f"the checkpoint knows the languages {', '.join(known)}, but not {language}. "
                f"Name the one to start from with --{side}-lang."
            )
    return [known.index(language) for language in wanted]


def _difference(saved: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> str | None:
    for side in ("encoder", "decoder"):
        there, here = (_count_layers(weights, side) for weights in (saved, own))
        if there != here:
            return f"it has --{side}-layers {there}, not {here}"
    for key, tensor in own.items():
        if key in saved and saved[key].shape != tensor.shape and not key.startswith(PREFIX):
            side = key.partition(".")[0]
            cause = next((flag for part, flag in SHAPED_BY.items() if part in key), "--arch")
            cause = cause.format(side=side, end="source" if side == "encoder" else "target")
            return (
                f"{key} is {list(saved[key].shape)} there and {list(tensor.shape)} here. "
                f"Use the same {cause}"
            )
    for name in ("encoder_attention_heads", "decoder_attention_heads", "activation_fn"):
        if stamped(saved, name) != stamped(own, name):
            return f"it has {flag_name(name)} {stamped(saved, name)}, not {stamped(own, name)}"
    if unmatched := saved.keys() ^ own.keys():
        cause = SHARING if unmatched == {"decoder.output.weight"} else "--arch and --paper-network"
        return f"only one of them has {min(unmatched)}. Use the same {cause}"
    source, target = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    if own[source].is_set_to(own[target]) and not saved[source].equal(saved[target]):
        return "it has separate source and target embeddings. Drop --share-all-embeddings"
    return None


def _count_layers(weights: Mapping[str, Tensor], side: str) -> int:
    return len({key.split(".")[2] for key in weights if key.startswith(f"{side}.layers.")})
