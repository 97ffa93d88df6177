"""What a set of weights was trained with, where the weights' shapes do not tell.

`--finetune-from-model` hands the model nothing but a state dict, so these facts live there, as
the bytes of short texts. Averaging leaves equal integers as they are.
"""

import hashlib
from collections.abc import Mapping

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn

from cmlm_plugin.errors import UsageError

FORMAT = 1
# fairseq's moving average passes over any key that holds the word "version".
PREFIX = "version_stamp."


class Stamp(nn.Module):
    def __init__(self, facts: Mapping[str, object]) -> None:
        super().__init__()
        self.register_buffer("format", torch.tensor([FORMAT]))
        for name, value in facts.items():
            self.register_buffer(name, torch.tensor(list(str(value).encode())))


def stamped(weights: Mapping[str, Tensor], name: str) -> str:
    return bytes(weights[PREFIX + name].tolist()).decode()


def fingerprint(dictionary: Dictionary) -> str:
    return hashlib.sha256("\n".join(dictionary.symbols).encode()).hexdigest()[:32]


def check_format(weights: Mapping[str, Tensor]) -> None:
    if PREFIX + "format" not in weights:
        raise UsageError("the checkpoint was not written by a cmlm_plugin architecture.")
    if (found := int(weights[PREFIX + "format"])) > FORMAT:
        raise UsageError(
            f"the checkpoint has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade cmlm_plugin."
        )
