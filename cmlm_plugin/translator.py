"""Lines of text in and out of a model folder."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import post_process

from cmlm_plugin.checkpoints.model_folder import open_translator
from cmlm_plugin.data import subwords
from cmlm_plugin.decoding.batching import BatchDecoder
from cmlm_plugin.decoding.options import STOCK_DEFAULTS
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE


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
        self.generator = self.task.build_generator([self.model], Namespace(**generation_flags))
        self.model.to(device).freeze(decode_precision)
        beam = (STOCK_DEFAULTS | generation_flags)["beam"]
        self.decoder = BatchDecoder(self.task, self.model, self.generator, beam, device)
        self.segment = subwords.segmenter(folder)
        self.joins_pieces = (folder / SENTENCEPIECE_FILE).exists()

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
            for number, line in enumerate(lines, start=first_line_number):
                sources.append(self.task.source_ids(self.segment(line), number))
        except UsageError as error:
            refusal = error
        self.task.unknowns.see(sources)
        yield from map(self._text, self.decoder.decode(sources, progress))
        if refusal:
            raise refusal

    def _text(self, ids: list[int]) -> str:
        pieces = " ".join(self.task.target_dictionary[index] for index in ids)
        return post_process(pieces, "sentencepiece") if self.joins_pieces else pieces
