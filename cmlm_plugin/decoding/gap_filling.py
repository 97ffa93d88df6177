"""Completing a translation whose gaps have unknown lengths."""

import math
import random
from collections.abc import Iterable
from itertools import combinations, pairwise

import torch

from cmlm_plugin.decoding.batching import BatchDecoder, Ids
from cmlm_plugin.decoding.lengths import candidate_lengths
from cmlm_plugin.decoding.mask_predict import Shortcuts

# The fixed words narrow the choice in a way that the length's predictor cannot see.
LENGTHS_PER_BEAM = 2
MOST_DIVISIONS = 32  # of one total length among the gaps


def divisions(pieces: int, gaps: int) -> list[list[int]]:
    """Ways to give each gap at least one of the pieces: all of them, or a fixed sample."""
    places = range(1, pieces)
    cuts: Iterable[Iterable[int]] = combinations(places, gaps - 1)
    if math.comb(len(places), gaps - 1) > MOST_DIVISIONS:
        rng = random.Random(0)
        cuts = (sorted(rng.sample(places, gaps - 1)) for _ in range(MOST_DIVISIONS))
    return [[end - start for start, end in pairwise([0, *one, pieces])] for one in cuts]


def fill_gaps(decoder: BatchDecoder, source: Ids, template: Ids) -> list[list[Ids]]:
    """What to put in place of each mask of `template`, for each candidate, best first."""
    model, eos = decoder.model, decoder.task.target_dictionary.eos()
    mask = model.decoder.settings.mask
    gaps = template.count(mask)
    with torch.inference_mode():
        encoding = model.encoder(torch.tensor([source], device=decoder.device))
        length_scores = model.encoder.predict_lengths(encoding).cpu()
    limits = torch.tensor([[len(template) + 1], [model.max_positions()[1]]])
    lengths = candidate_lengths(length_scores, LENGTHS_PER_BEAM * decoder.beam, *limits, None)  # type: ignore[call-arg]

    starts, spans = [], []
    for length in filter(None, lengths[0].tolist()):
        for sizes in map(iter, divisions(length - 1 - (len(template) - gaps), gaps)):
            start: Ids = []
            spans.append(own := list[slice]())
            for token in template:
                size = next(sizes) if token == mask else 1
                own += [slice(len(start), len(start) + size)] * (token == mask)
                start += [token] * size
            starts.append([*start, eos])

    single, sources = decoder.varied(candidates=1), [source] * len(starts)
    filled = [best["tokens"].tolist() for (best,) in single.hypotheses(sources, prefixes=starts)]
    # A filling is judged by the whole sentence: the fixed words must follow from it too.
    judge = single.varied(from_reference="words", shortcuts=Shortcuts())
    scores = [best["score"] for (best,) in judge.hypotheses(sources, references=filled)]
    order = sorted(range(len(filled)), key=lambda index: -scores[index])
    return [[filled[index][span] for span in spans[index]] for index in order]
