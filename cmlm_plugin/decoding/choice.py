"""Choosing the best allowed word at each masked position."""

import torch
from torch import Tensor

from cmlm_plugin.modules.decoder import Decoder

# Logits are made a slice at a time: for a whole batch they would outweigh the model.
LOGITS_AT_ONCE = 1 << 22


def best_words(
    decoder: Decoder, states: Tensor, *, banned: Tensor, eos: int, no_eos: Tensor, only_eos: Tensor
) -> tuple[Tensor, Tensor]:
    """[M, D] states to M words and their log-probabilities. `no_eos` and `only_eos` are [M].

    Bans apply after the softmax, so the scores stay the model's own.
    """
    rows = max(1, LOGITS_AT_ONCE // decoder.settings.vocab_size)
    words, scores, eos_scores = [], [], []
    for part, too_early in zip(states.split(rows), no_eos.split(rows), strict=True):
        log_probs = decoder.logits(part).float().log_softmax(dim=1)
        eos_scores.append(log_probs[:, eos].clone())
        log_probs.index_fill_(1, banned, -torch.inf)
        log_probs[:, eos].masked_fill_(too_early, -torch.inf)
        best = log_probs.max(dim=1)
        words.append(best.indices)
        scores.append(best.values)
    return (
        torch.cat(words).masked_fill(only_eos, eos),
        torch.where(only_eos, torch.cat(eos_scores), torch.cat(scores)),
    )
