"""Choosing a word at each masked position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from fairseq.data import Dictionary
from torch import Tensor

from cmlm_plugin.data.symbols import never_output
from cmlm_plugin.decoding.sampling import Sampling
from cmlm_plugin.modules.decoder import Decoder
from cmlm_plugin.modules.selection import highest

# Logits are made a slice at a time: for a whole batch they would outweigh the model.
ROWS_AT_ONCE = {"cpu": 128, "cuda": 2048}
FEWEST_LOGITS = 1 << 20  # with a small vocabulary, a slice has more rows

Outputs = Sequence[tuple[Decoder, Tensor]]  # each model of an ensemble, with its [M, D] states


@dataclass(frozen=True, kw_only=True)
class WordRules:
    temperature: float = 1.0
    unk_penalty: float = 0.0
    sampling: Sampling | None = None


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """An ensemble's log-probabilities."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack([*log_probs]).logsumexp(dim=0) - math.log(len(log_probs))


def _slices(outputs: Outputs) -> list[slice]:
    decoder, states = outputs[0]
    enough = 1 << (FEWEST_LOGITS // decoder.settings.vocab_size // 2).bit_length()
    rows = max(ROWS_AT_ONCE["cuda" if states.is_cuda else "cpu"], enough)
    return [slice(start, start + rows) for start in range(0, len(states), rows)]


def _log_probs(outputs: Outputs, part: slice, temperature: float) -> Tensor:
    each = [decoder.logits(states[part]).float() for decoder, states in outputs]
    for logits in each:
        if temperature != 1:
            logits /= temperature
        torch.log_softmax(logits, dim=1, out=logits)
    return mean_probability(each)


def score_words(outputs: Outputs, words: Tensor) -> Tensor:
    """The log-probabilities of M given words."""
    parts = _slices(outputs)
    scores = [_log_probs(outputs, part, 1).gather(1, words[part, None]) for part in parts]
    return torch.cat(scores).squeeze(1)


class Chooser:
    """Bans apply after the softmax, so the scores stay the model's own."""

    def __init__(self, dictionary: Dictionary, rules: WordRules) -> None:
        self.eos, self.unk = dictionary.eos(), dictionary.unk()
        self.banned = torch.tensor([self.eos, *never_output(dictionary)])  # EOS has its own rule
        self.rules = rules

    def __call__(self, outputs: Outputs, no_eos: Tensor, only_eos: Tensor) -> tuple[Tensor, Tensor]:
        """M words and their log-probabilities. Where both masks are true, `only_eos` wins."""
        self.banned = self.banned.to(no_eos.device)
        chosen = (self._choose(outputs, part, no_eos[part]) for part in _slices(outputs))
        words, scores, eos_scores = map(torch.cat, zip(*chosen, strict=True))
        ends = only_eos if self.rules.sampling else only_eos | (eos_scores >= scores) & ~no_eos
        return words.masked_fill(ends, self.eos), torch.where(ends, eos_scores, scores)

    def _choose(self, outputs: Outputs, part: slice, no_eos: Tensor) -> tuple[Tensor, ...]:
        """Each row's word with its score, and the score of EOS. Only sampling can choose EOS."""
        rules, (decoder, states) = self.rules, outputs[0]
        unscaled = getattr(decoder.output_table.product, "unscaled", None)
        if unscaled and len(outputs) == 1 and rules == WordRules():
            return unscaled(states[part]).choose(self.banned, self.eos)

        log_probs = _log_probs(outputs, part, rules.temperature)
        eos_scores = log_probs[:, self.eos].clone()
        log_probs.index_fill_(1, self.banned, -torch.inf)
        if rules.unk_penalty:
            log_probs[:, self.unk] -= rules.unk_penalty
        if rules.sampling:
            log_probs[:, self.eos] = eos_scores.masked_fill(no_eos, -torch.inf)
            words = rules.sampling.draw(log_probs)
        else:
            words = highest(log_probs)
        return words, log_probs.gather(1, words.unsqueeze(1)).squeeze(1), eos_scores
