"""Lines of text in and out of a model folder."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.data.data_utils import post_process
from torch.nn.utils.rnn import pad_sequence

from cmlm_plugin.checkpoints.model_folder import open_translator
from cmlm_plugin.data import subwords
from cmlm_plugin.data.text import normalise
from cmlm_plugin.decoding.options import STOCK_DEFAULTS
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE

# Source tokens times candidates in a batch. A CPU is fastest while the batch fits its cache.
BATCH_TOKENS = {"cpu": 4096, "cuda": 65536}


class Translator:
    def __init__(
        self,
        folder: Path,
        *,
        device: str,
        iterations: int | str | None = None,
        decode_precision: str = "fp32",
        **flags: Any,
    ) -> None:
        """`iterations` is a number or a rule of the length. `flags` are fairseq-generate's."""
        if iterations is not None:
            by_length = isinstance(iterations, str)
            flags["iter_decode_by_length" if by_length else "iter_decode_max_iter"] = iterations
        generation_flags = {name: flags.pop(name) for name in flags.keys() & STOCK_DEFAULTS}
        self.task, self.model = open_translator(folder, **flags)
        if iterations is not None and self.model.left_to_right:
            raise UsageError(f"{folder} is a left-to-right model. Drop --iterations.")
        self.device = device
        self.generator = self.task.build_generator([self.model], Namespace(**generation_flags))
        self.model.to(device).freeze(decode_precision)
        self.batch_tokens = BATCH_TOKENS[device] // (STOCK_DEFAULTS | generation_flags)["beam"]
        # Without a SentencePiece model, lines come and go already segmented.
        pieces_file = folder / SENTENCEPIECE_FILE
        self.segmenter = subwords.load_model(pieces_file) if pieces_file.exists() else None

    def translate(
        self,
        lines: Sequence[str],
        first_line_number: int = 1,
        progress: Callable[[int], object] = lambda lines_done: None,
    ) -> Iterator[str]:
        """One translation a line. Those before a refused line are yielded before the error."""
        sources = []
        refusal = None
        try:
            for number, pieces in enumerate(self._segment(lines), start=first_line_number):
                sources.append(self.task.source_ids(pieces, number))
        except UsageError as error:
            refusal = error
        translations: dict[int, str] = {}
        for batch in self._batches(sources):
            texts = self._translate_batch([sources[index] for index in batch])
            translations.update(zip(batch, texts, strict=True))
            progress(len(batch))
        yield from (translations[index] for index in range(len(sources)))
        if refusal:
            raise refusal

    def _segment(self, lines: Sequence[str]) -> list[list[str]]:
        if self.segmenter is None:
            return [line.split() for line in lines]
        return [self.segmenter.encode(normalise(line), out_type=str) for line in lines]

    def _batches(self, sources: list[list[int]]) -> Iterator[list[int]]:
        """Indices of sentences of similar length, longest first."""
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        start = 0
        while start < len(order):
            size = max(1, self.batch_tokens // len(sources[order[start]]))
            yield order[start : start + size]
            start += size

    def _translate_batch(self, sources: list[list[int]]) -> list[str]:
        rows = [torch.tensor(ids) for ids in sources]
        tokens = pad_sequence(
            rows, batch_first=True, padding_value=self.task.source_dictionary.pad()
        )
        lengths = torch.tensor([len(ids) for ids in sources])
        inputs = {"src_tokens": tokens.to(self.device), "src_lengths": lengths.to(self.device)}
        results = self.task.inference_step(self.generator, [self.model], {"net_input": inputs})
        return [self._text(best["tokens"].tolist()) for best, *_ in results]

    def _text(self, ids: list[int]) -> str:
        dictionary = self.task.target_dictionary
        pieces = " ".join(dictionary[index] for index in ids if index != dictionary.eos())
        return post_process(pieces, "sentencepiece") if self.segmenter else pieces
