"""Text in and out of a model folder: the Python interface, which the `cmlm` commands use too."""

import os
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, overload

import torch
from fairseq.data.data_utils import post_process

from cmlm_plugin.checkpoints.model_folder import open_translator
from cmlm_plugin.data import subwords
from cmlm_plugin.data.symbols import MASK_TEXT, WORD_START, encode_pieces, segment_around_masks
from cmlm_plugin.data.text import MAX_LINE_BYTES, normalise
from cmlm_plugin.decoding.batching import BatchDecoder, Ids, Progress
from cmlm_plugin.decoding.gap_filling import fill_gaps
from cmlm_plugin.decoding.hypotheses import Hypothesis
from cmlm_plugin.decoding.options import OWN_FLAGS, STOCK_DEFAULTS
from cmlm_plugin.errors import LineError, UsageError
from cmlm_plugin.flags import flag_name
from cmlm_plugin.folders import SENTENCEPIECE_FILE

OPTIONS = {*STOCK_DEFAULTS, *OWN_FLAGS, "iterations", "truncate_source"}
OPTIONS -= {"nbest", "constraints", "no_seed_provided"}


@dataclass(frozen=True)
class Draft:
    """A translation after one pass. `predicted` marks the pieces that were masked going in."""

    pieces: list[str]
    confidences: list[float]
    predicted: list[bool]


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # what the candidates are ranked by; a natural logarithm
    pieces: list[str]  # with the closing </s>
    confidences: list[float]  # each piece's probability
    history: list[Draft]  # empty for a left-to-right model


class Translator:
    """Each method takes `cmlm translate`'s options as keywords, such as `iterations=4, beam=2`."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        device: str | None = None,
        decode_precision: str = "fp32",
        join_bpe: bool = False,
    ) -> None:
        """`join_bpe` removes the `@@ ` marks from the output of a model without SentencePiece."""
        self.folder = Path(folder).expanduser()
        self.task, self.model = open_translator(self.folder)
        self.device = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if self.device != "cpu" and not (
            self.device.startswith("cuda") and torch.cuda.is_available()
        ):
            raise UsageError(f"device takes cpu, or cuda if torch finds a GPU, not {device}.")
        self.model.to(self.device).freeze(decode_precision)
        self.segment = subwords.segmenter(self.folder)
        self.joining = "subword_nmt" if join_bpe else None
        if (self.folder / SENTENCEPIECE_FILE).exists():
            if join_bpe:
                raise UsageError(f"{folder} joins its pieces with SentencePiece. Drop --join-bpe.")
            self.joining = "sentencepiece"
        self._decoders: dict[str, BatchDecoder] = {}

    @overload
    def translate(self, lines: str, **options: Any) -> str: ...
    @overload
    def translate(self, lines: Iterable[str], **options: Any) -> list[str]: ...
    def translate(
        self, lines: str | Iterable[str], *, progress: Progress = None, **options: Any
    ) -> str | list[str]:
        """One translation for each line. `progress` is told the size of each finished batch."""
        if isinstance(lines, str):
            return self.translate([lines], progress=progress, **options)[0]
        decoder = self.decoder(options)
        return [self.text(ids) for ids in decoder.decode(self.encode(lines, options), progress)]

    def nbest(self, lines: Iterable[str], n: int = 1, **options: Any) -> list[list[Translation]]:
        """Up to n translations of each line, best first, with their confidence and history."""
        if isinstance(lines, str):
            raise UsageError("nbest takes a list of lines.")
        decoder = self.decoder(options, nbest=n)
        if not self.model.left_to_right:
            decoder = decoder.varied(keep_history=True)
        found = decoder.hypotheses(self.encode(lines, options))
        return [[self._translation(one) for one in hypotheses[:n]] for hypotheses in found]

    def fill(self, source: str, partial_target: str, **options: Any) -> str:
        """Complete a translation in which each <mask> stands for a gap of any length."""
        self.check_filling(options)
        decoder, (ids,) = self.decoder(options), self.encode([source], options)
        dictionary, mask = self.task.target_dictionary, self.model.decoder.settings.mask
        text = _within_limit(partial_target, 1)
        pieces = segment_around_masks(text, lambda part: " ".join(self.segment(part)), dictionary)
        if MASK_TEXT not in pieces:
            raise LineError(1, f"has no gap to fill. Mark each with {MASK_TEXT}.")
        if len(pieces) >= (limit := self.model.max_positions()[1]):
            raise LineError(
                1, f"has {len(pieces):,} target tokens, and the limit is {limit - 1:,}."
            )
        template = [
            mask if one == MASK_TEXT else encode_pieces(dictionary, [one])[0] for one in pieces
        ]
        between = text.split(MASK_TEXT)
        completions = []
        for fillings in fill_gaps(decoder, ids, template):
            chosen = [[dictionary[index] for index in gap] for gap in fillings]
            apart = list(map(self._set_apart, chosen, between, between[1:]))
            gaps = iter(apart)
            # From the user's own pieces, so that even unknown ones come back as they were.
            parts = [next(gaps) if piece == MASK_TEXT else [piece] for piece in pieces]
            completions.append((apart == chosen, self.join(chain(*parts))))
        return max(completions, key=lambda one: one[0])[1]

    def _set_apart(self, gap: list[str], before: str, after: str) -> list[str]:
        """Where the user wrote a space, a gap must not grow into the word beside it."""
        if self.joining == "sentencepiece":
            glued = before.endswith(" ") and gap[0][0].isalnum()
            return [WORD_START * glued + gap[0], *gap[1:]]
        return [*gap[:-1], gap[-1].removesuffix("@@")] if after.startswith(" ") else gap

    def check_filling(self, options: dict[str, Any]) -> None:
        self.require_cmlm("filling gaps")
        if self.model.objective.stretch:
            raise UsageError("filling gaps needs a CMLM that was trained without --ctc-stretch.")
        for name in ("min_len", "max_len_a", "max_len_b", "iter_decode_prune"):
            if options.get(name) is not None:
                raise UsageError(f"{flag_name(name)} does not work with filling gaps. Drop it.")

    def require_cmlm(self, feature: str) -> None:
        if self.model.left_to_right:
            raise UsageError(f"{self.folder} is a left-to-right model, and {feature} needs a CMLM.")

    def decoder(self, options: dict[str, Any], nbest: int = 1) -> BatchDecoder:
        """Kept for the next call with these options, since it may hold CUDA graphs."""
        if unknown := options.keys() - OPTIONS:
            raise UsageError(f"{min(unknown)} is not an option of this call. See docs/python.md.")
        flags = {name: value for name, value in options.items() if value is not None}
        if (iterations := flags.pop("iterations", None)) is not None:
            self.require_cmlm("--iterations")
            by_length = isinstance(iterations, str)
            if not (by_length or isinstance(iterations, int)) or flags.keys() & {
                "iter_decode_max_iter",
                "iter_decode_by_length",
            }:
                raise UsageError("give the passes once, as a whole number or a rule.")
            flags["iter_decode_by_length" if by_length else "iter_decode_max_iter"] = iterations
        key = repr((sorted(flags.items()), nbest))
        if key not in self._decoders:
            generator = self.task.build_generator([self.model], Namespace(**flags, nbest=nbest))
            beam = flags.get("beam", STOCK_DEFAULTS["beam"])
            self._decoders[key] = BatchDecoder(self.task, self.model, generator, beam, self.device)
        return self._decoders[key]

    def encode(self, lines: Iterable[str], options: dict[str, Any]) -> list[Ids]:
        kept = self.task.max_source_tokens - 1 if options.get("truncate_source") else None
        sources = [
            self.task.source_ids(self.segment(_within_limit(line, number))[:kept], number)
            for number, line in enumerate(lines, start=1)
        ]
        self.task.unknowns.see(sources)
        return sources

    def text(self, ids: Ids) -> str:
        dictionary = self.task.target_dictionary
        return self.join(dictionary[index] for index in ids if index != dictionary.eos())

    def join(self, pieces: Iterable[str]) -> str:
        return post_process(" ".join(pieces), self.joining)

    def _translation(self, hypothesis: Hypothesis) -> Translation:
        def read(found: Hypothesis) -> tuple[list[str], list[float]]:
            pieces = [self.task.target_dictionary[index] for index in found["tokens"].tolist()]
            return pieces, found["positional_scores"].exp().tolist()

        drafts = hypothesis.get("history", [])
        history = [Draft(*read(draft), draft["predicted"].tolist()) for draft in drafts]
        text = self.text(hypothesis["tokens"].tolist())
        return Translation(text, float(hypothesis["score"]), *read(hypothesis), history)


def _within_limit(line: str, number: int) -> str:
    if not isinstance(line, str):
        raise LineError(number, f"is a {type(line).__name__}, not a string.")
    if len(line) > MAX_LINE_BYTES:
        raise LineError(number, f"has over {MAX_LINE_BYTES:,} characters. Split it into sentences.")
    return normalise(line.removeprefix("\ufeff"))
