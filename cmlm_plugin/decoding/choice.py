"""Choosing the best allowed word at each masked position."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cmlm_plugin.modules.decoder import Decoder

# Logits are made a slice at a time: for a whole batch they would outweigh the model.
LOGITS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 26}


def slices(states: Tensor, decoder: Decoder) -> list[slice]:
    logits_at_once = LOGITS_AT_ONCE["cuda" if states.is_cuda else "cpu"]
    rows = 1 << max(0, (logits_at_once // decoder.settings.vocab_size).bit_length() - 1)
    return [slice(start, start + rows) for start in range(0, len(states), rows)]


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """An ensemble's log-probabilities."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack([*log_probs]).logsumexp(dim=0) - math.log(len(log_probs))


def best_words(
    outputs: Sequence[tuple[Decoder, Tensor]],
    *,
    banned: Tensor,
    eos: int,
    no_eos: Tensor,
    only_eos: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each model's [M, D] states to M words and log-probabilities. `no_eos` and `only_eos` are [M].

    `banned` must hold `eos`. Bans apply after the softmax, so the scores stay the model's own.
    """
    decoder, states = outputs[0]

    def choose_in(part: slice) -> tuple[Tensor, Tensor, Tensor]:
        if len(outputs) > 1:
            each = [one.logits(own[part]).float().log_softmax(dim=1) for one, own in outputs]
            return choose(mean_probability(each), banned, eos)
        if unscaled := getattr(decoder.output_table.product, "unscaled", None):
            return unscaled(states[part]).choose(banned, eos)
        return choose(decoder.logits(states[part]), banned, eos)

    chosen = map(choose_in, slices(states, decoder))
    words, scores, eos_scores = map(torch.cat, zip(*chosen, strict=True))
    ends = only_eos | (eos_scores >= scores) & ~no_eos
    return words.masked_fill(ends, eos), torch.where(ends, eos_scores, scores)


def choose(logits: Tensor, banned: Tensor, eos: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best word that is not banned, its log-probability, and that of `eos`."""
    log_probs = logits.float()
    torch.log_softmax(log_probs, dim=1, out=log_probs)
    eos_scores = log_probs[:, eos].clone()
    log_probs.index_fill_(1, banned, -torch.inf)
    # numpy's argmax is vectorised, and five times as fast as torch's on a CPU.
    words = torch.from_numpy(log_probs.numpy().argmax(1)) if logits.is_cpu else log_probs.argmax(1)
    return words, log_probs.gather(1, words.unsqueeze(1)).squeeze(1), eos_scores
