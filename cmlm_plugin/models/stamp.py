"""What a set of weights was trained with.

`--finetune-from-model` hands the model nothing but a state dict, so these facts live there. They
are small integers, which averaging leaves as they are.
"""

import hashlib
from collections.abc import Mapping, Sequence

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn

from cmlm_plugin.errors import UsageError

FORMAT = 1
# fairseq's moving average passes over any key that holds the word "version".
PREFIX = "version_stamp."


class Stamp(nn.Module):
    def __init__(
        self, dictionaries: Mapping[str, Dictionary], languages: Mapping[str, Sequence[str]]
    ) -> None:
        """Both mappings have the keys "encoder" and "decoder"."""
        super().__init__()
        self.register_buffer("format", torch.tensor([FORMAT]))
        for side, dictionary in dictionaries.items():
            digest = hashlib.sha256("\n".join(dictionary.symbols).encode()).digest()
            self.register_buffer(f"{side}_dictionary", torch.tensor(list(digest[:16])))
            names = ",".join(languages[side]).encode()
            self.register_buffer(f"{side}_languages", torch.tensor(list(names)))

    def matches_dictionary(self, weights: Mapping[str, Tensor], side: str) -> bool:
        key = f"{side}_dictionary"
        return weights[PREFIX + key].tolist() == self.get_buffer(key).tolist()


def check_format(weights: Mapping[str, Tensor]) -> None:
    if PREFIX + "format" not in weights:
        raise UsageError("the checkpoint was not written by a cmlm_plugin architecture.")
    if (found := int(weights[PREFIX + "format"])) > FORMAT:
        raise UsageError(
            f"the checkpoint has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade cmlm_plugin."
        )


def stamped_languages(weights: Mapping[str, Tensor], side: str) -> list[str]:
    return bytes(weights[f"{PREFIX}{side}_languages"].tolist()).decode().split(",")
