"""Scoring finished candidates by a left-to-right model, in one parallel pass."""

import torch
from torch import Tensor

from cmlm_plugin.decoding.choice import score_words
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.padding import pad_on_right, within


def left_to_right_scores(
    model: CMLMModel, sources: Tensor, candidates: Tensor, lengths: Tensor, eos: int
) -> tuple[Tensor, Tensor]:
    """[B * C, N] candidates of [B, C] lengths to their summed log-probabilities and token counts.

    A candidate is scored as it is printed: its words, then one EOS.
    """
    decoder = model.decoder
    words = within(lengths.flatten(), candidates.size(1)) & candidates.ne(eos)
    words = pad_on_right(candidates.masked_fill(~words, eos), eos)
    ends = torch.full_like(words[:, :1], eos)
    width = min(words.size(1) + 1, decoder.settings.max_positions)
    inputs, targets = (torch.cat(parts, 1)[:, :width] for parts in ((ends, words), (words, ends)))
    counts = (words.ne(eos).sum(dim=1) + 1).clamp(max=width)

    frame = model.open_frame(counts, width, None, None)
    states = decoder(inputs, frame, decoder.read(model.encoder(sources))).flatten(0, 1)
    log_probs = score_words([(decoder, states)], targets.flatten()).view_as(targets)
    sums = log_probs.masked_fill(~within(counts, width), 0).sum(dim=1)
    return sums.view_as(lengths), counts.view_as(lengths)
