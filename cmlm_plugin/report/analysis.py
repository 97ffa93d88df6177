"""The Mask-Predict paper's analysis of a model on a test set."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from sacrebleu.metrics import BLEU, CHRF

from cmlm_plugin.data.symbols import encode_pieces
from cmlm_plugin.decoding.batching import Ids
from cmlm_plugin.translator import Translator

BUCKET_STARTS = (1, 10, 20, 30, 40)  # reference pieces, as in the paper


@dataclass(frozen=True)
class Run:
    passes: int
    candidates: int | None  # None for the gold length
    bleu: float
    chrf: float
    repeats: float  # percent of the output's pieces that equal the one before
    recall: float  # percent of the sentences whose gold length was a candidate
    ms: float  # a sentence
    by_length: dict[str, float]

    @property
    def name(self) -> str:
        return f"T={self.passes}, l={self.candidates or 'gold'}"


def repeated_share(sentences: Sequence[Ids]) -> float:
    repeats = sum(a == b for ids in sentences for a, b in pairwise(ids))
    return 100 * repeats / max(1, sum(map(len, sentences)))


def length_buckets(lengths: Sequence[int]) -> dict[str, list[int]]:
    """The sentences' indices, under each range of lengths that has any."""
    names = [f"{a}-{b - 1}" for a, b in pairwise(BUCKET_STARTS)] + [f"{BUCKET_STARTS[-1]}+"]
    buckets: dict[str, list[int]] = {name: [] for name in names}
    for index, length in enumerate(lengths):
        buckets[names[max(0, bisect_right(BUCKET_STARTS, length) - 1)]].append(index)
    return {name: indices for name, indices in buckets.items() if indices}


def fastest_within(runs: Sequence[Run], loss: float) -> tuple[Run, Run]:
    """The fastest setting within `loss` BLEU of the best, and the best. Gold length is neither."""
    usable = [run for run in runs if run.candidates]
    best = max(usable, key=lambda run: run.bleu)
    return min(
        (run for run in usable if run.bleu >= best.bleu - loss), key=lambda run: run.ms
    ), best


class Analysis:
    def __init__(self, translator: Translator, pairs: Sequence[tuple[str, str]]) -> None:
        self.translator = translator
        self.references = [reference for _, reference in pairs]
        self.sources = translator.encode([source for source, _ in pairs], {})
        dictionary, longest = translator.task.target_dictionary, translator.model.max_positions()[1]
        self.eos = dictionary.eos()
        self.targets = [
            [*encode_pieces(dictionary, translator.segment(line))[: longest - 1], self.eos]
            for line in self.references
        ]
        if translator.joining == "subword_nmt":
            self.references = [translator.join(line.split()) for line in self.references]
        self.buckets = length_buckets([len(ids) - 1 for ids in self.targets])
        self.bleu, self.chrf = (
            BLEU(references=[self.references]),
            CHRF(references=[self.references]),
        )
        translator.decoder({"iterations": 2}).decode(self.sources[:32])  # warm up

    @property
    def signatures(self) -> dict[str, str]:
        return {"BLEU": str(self.bleu.get_signature()), "chrF": str(self.chrf.get_signature())}

    def run(self, passes: int, candidates: int | None) -> Run:
        count = candidates or 1
        decoder = self.translator.decoder({"iterations": passes, "beam": count}, nbest=count)
        references = None if candidates else self.targets
        if references:
            decoder = decoder.varied(from_reference="length")
        start = time.perf_counter()
        found = decoder.hypotheses(self.sources, references=references)
        seconds = time.perf_counter() - start

        outputs = [
            [one for one in best["tokens"].tolist() if one != self.eos] for best, *_ in found
        ]
        texts = [self.translator.text(ids) for ids in outputs]
        gold = decoder.generator.slots(torch.tensor([*map(len, self.targets)])).tolist()
        recalled = sum(
            any(one["slots"] == slots for one in hypotheses)
            for hypotheses, slots in zip(found, gold, strict=True)
        )
        by_length = {
            name: BLEU()
            .corpus_score([texts[i] for i in own], [[self.references[i] for i in own]])
            .score
            for name, own in self.buckets.items()
        }
        return Run(
            passes,
            candidates,
            bleu=self.bleu.corpus_score(texts, None).score,
            chrf=self.chrf.corpus_score(texts, None).score,
            repeats=repeated_share(outputs),
            recall=100 * recalled / len(texts),
            ms=1000 * seconds / len(texts),
            by_length=by_length,
        )
