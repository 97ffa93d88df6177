"""Translating sentences of ids in batches of similar length, with any fairseq translator."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cmlm_plugin.decoding.hypotheses import Hypothesis
from cmlm_plugin.replay import Replayer

# Source tokens times candidates in a batch. A CPU is fastest while the batch fits its cache.
BATCH_TOKENS = {"cpu": 4096, "cuda": 131072}

Ids = list[int]
Progress = Callable[[int], object] | None


@dataclass(frozen=True)
class BatchDecoder:
    task: Any
    model: Any
    generator: Any
    beam: int
    device: str

    def varied(self, **changes: Any) -> "BatchDecoder":
        """For mask-predict, with some of its `MaskPredictOptions` changed."""
        generator = copy(self.generator)
        generator.options, generator.replayer = replace(generator.options, **changes), Replayer()
        return replace(self, generator=generator, beam=generator.options.candidates)

    def decode(self, sources: Sequence[Ids], progress: Progress = None) -> list[Ids]:
        """Each source's best translation, without any EOS."""
        eos, translations = self.task.source_dictionary.eos(), {}
        for index, (best, *_) in self._results(sources, None, None, progress):
            translations[index] = [token for token in best["tokens"].tolist() if token != eos]
        return [translations[index] for index in range(len(sources))]

    def hypotheses(
        self,
        sources: Sequence[Ids],
        *,
        prefixes: Sequence[Ids] | None = None,
        references: Sequence[Ids] | None = None,
    ) -> list[list[Hypothesis]]:
        found = dict(self._results(sources, prefixes, references, None))
        return [found[index] for index in range(len(sources))]

    def _results(
        self,
        sources: Sequence[Ids],
        prefixes: Sequence[Ids] | None,
        references: Sequence[Ids] | None,
        progress: Progress,
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        for batch in self._batches(sources):
            lengths = torch.tensor([len(sources[index]) for index in batch], device=self.device)
            inputs = {"src_tokens": self._padded(sources, batch, "left"), "src_lengths": lengths}
            sample = {"net_input": inputs, "target": self._padded(references, batch, "right")}
            prefix = self._padded(prefixes, batch, "right")
            found = self.task.inference_step(self.generator, [self.model], sample, prefix)
            yield from zip(batch, found, strict=True)
            if progress:
                progress(len(batch))

    def _batches(self, sources: Sequence[Ids]) -> Iterator[list[int]]:
        """Indices of sentences of similar length, longest first."""
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        budget, start = BATCH_TOKENS["cpu" if self.device == "cpu" else "cuda"] // self.beam, 0
        while start < len(order):
            size = max(1, budget // len(sources[order[start]]))
            yield order[start : start + size]
            start += size

    def _padded(
        self, sentences: Sequence[Ids] | None, batch: list[int], side: str
    ) -> Tensor | None:
        if sentences is None:
            return None
        rows = [torch.tensor(sentences[index]) for index in batch]
        return pad_sequence(rows, True, self.task.source_dictionary.pad(), side).to(self.device)
