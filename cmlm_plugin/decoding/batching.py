"""Translating sentences of ids in batches of similar length, with any fairseq translator."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

# Source tokens times candidates in a batch. A CPU is fastest while the batch fits its cache.
BATCH_TOKENS = {"cpu": 4096, "cuda": 131072}

Ids = list[int]


@dataclass(frozen=True)
class BatchDecoder:
    task: Any
    model: Any
    generator: Any
    beam: int
    device: str

    def decode(
        self, sources: Sequence[Ids], progress: Callable[[int], object] = lambda done: None
    ) -> list[Ids]:
        """Each source's best translation, without any EOS."""
        translations: dict[int, Ids] = {}
        for batch in self._batches(sources):
            found = self._decode_batch([sources[index] for index in batch])
            translations.update(zip(batch, found, strict=True))
            progress(len(batch))
        return [translations[index] for index in range(len(sources))]

    def _batches(self, sources: Sequence[Ids]) -> Iterator[list[int]]:
        """Indices of sentences of similar length, longest first."""
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        start = 0
        while start < len(order):
            size = max(1, BATCH_TOKENS[self.device] // self.beam // len(sources[order[start]]))
            yield order[start : start + size]
            start += size

    def _decode_batch(self, sources: list[Ids]) -> list[Ids]:
        dictionary, rows = self.task.source_dictionary, [torch.tensor(ids) for ids in sources]
        tokens = pad_sequence(rows, True, dictionary.pad(), padding_side="left")
        lengths = torch.tensor([len(ids) for ids in sources])
        inputs = {"src_tokens": tokens.to(self.device), "src_lengths": lengths.to(self.device)}
        results = self.task.inference_step(self.generator, [self.model], {"net_input": inputs})
        eos = dictionary.eos()
        return [[one for one in best["tokens"].tolist() if one != eos] for best, *_ in results]
