"""Mask-predict behind the interface that fairseq's commands call."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.data.symbols import is_empty, never_output
from cmlm_plugin.decoding.choice import best_words
from cmlm_plugin.decoding.mask_predict import Refinement, Shortcuts, likeliest_lengths, mask_predict
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.errors import UsageError
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.replay import Replayer

Hypothesis = dict[str, Any]

# Beyond this many source tokens times candidates, a GPU is kept busy without CUDA graphs.
MOST_REPLAYED_TOKENS = 16384
REPLAYED_WIDTH_STEP = 16


@dataclass(frozen=True, kw_only=True)
class MaskPredictOptions:
    """As in fairseq's beam search, the limits on length do not count the final EOS."""

    passes: Passes
    candidates: int
    shortcuts: Shortcuts = field(default_factory=Shortcuts)
    nbest: int = 1
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int | None = None  # None leaves only the model's own limit
    gold_length: bool = False
    keep_history: bool = False


class MaskPredictGenerator:
    def __init__(
        self, model: CMLMModel, dictionary: Dictionary, options: MaskPredictOptions
    ) -> None:
        self.model = model
        self.options = options
        self.eos = dictionary.eos()
        self.pad = dictionary.pad()
        self.banned = torch.tensor([self.eos, *never_output(dictionary)])
        self.replayer = Replayer()

    def generate(
        self, models: Any, sample: dict[str, Any], **refused_earlier: None
    ) -> list[list[Hypothesis]]:
        """Each sentence's best hypotheses, best first."""
        with torch.inference_mode():
            lengths, refinement = self._decode(sample)
        return self._rank(lengths, refinement)

    def _decode(self, sample: dict[str, Any]) -> tuple[Tensor, Refinement]:
        tokens = sample["net_input"]["src_tokens"]
        self.banned = self.banned.to(tokens.device)
        size = tokens.numel() * self.options.candidates
        replay = tokens.is_cuda and self.model.frozen and size <= MOST_REPLAYED_TOKENS
        run: Any = self.replayer if replay else lambda function, *inputs: function(*inputs)

        def bucket(width: int, limit: int) -> int:
            return min(limit, width + -width % REPLAYED_WIDTH_STEP) if replay else width

        max_source, max_target = self.model.max_positions()
        spare = bucket(tokens.size(1), max_source) - tokens.size(1)
        *planned, lengths = run(self._plan, None, F.pad(tokens, (0, spare), value=self.pad))
        if self.options.gold_length:
            lengths = self._gold_lengths(sample, max_words=planned[0])
        width = bucket(int(lengths.max()), max_target)
        return lengths, Refinement(*run(self._refine, width, lengths, *planned))

    def _plan(self, _: None, source_tokens: Tensor) -> tuple[Tensor, ...]:
        """The [B] limits on words, the encoding's parts, and the [B, C] lengths to try."""
        options, encoder = self.options, self.model.encoder
        encoding = encoder(source_tokens)
        max_words = torch.full_like(encoding.lengths, self.model.max_positions()[1])
        if options.max_len_b is not None:
            asked = options.max_len_a * encoding.lengths.double() + options.max_len_b
            max_words = asked.minimum(max_words).long()
        lengths = likeliest_lengths(
            encoder.predict_lengths(encoding),
            options.candidates,
            shortest=options.min_len + 1,
            longest=max_words + 1,
        )
        empty = is_empty(source_tokens, pad=self.pad, eos=self.eos)
        only_eos = torch.arange(lengths.size(1), device=lengths.device) == 0
        lengths = torch.where(empty.unsqueeze(1), only_eos, lengths)
        return max_words.masked_fill(empty, 0), *encoding, lengths

    def _gold_lengths(self, sample: dict[str, Any], max_words: Tensor) -> Tensor:
        if sample.get("target") is None:
            raise UsageError("--gold-length needs references: use fairseq-generate on paired data.")
        return sample["target"].ne(self.pad).sum(dim=1).minimum(max_words + 1).unsqueeze(1)

    def _refine(self, width: int, lengths: Tensor, max_words: Tensor, *parts: Tensor) -> Refinement:
        options, decoder, encoding = self.options, self.model.decoder, Encoding(*parts)
        frame = decoder.sentence_frame(encoding, lengths, width)
        source = decoder.read(encoding)

        def predict(tokens: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            positions, sentences = wanted % width, wanted // (width * lengths.size(1))
            return best_words(
                decoder,
                decoder(tokens, frame.narrowed_to(wanted), source, wanted=wanted),
                banned=self.banned,
                eos=self.eos,
                no_eos=positions < options.min_len,
                only_eos=positions >= max_words[sentences],
            )

        mask = decoder.settings.mask
        return mask_predict(predict, lengths, width, options.passes, options.shortcuts, mask)

    def _rank(self, lengths: Tensor, refinement: Refinement) -> list[list[Hypothesis]]:
        # Copies, because fairseq changes the scores in place, outside inference mode.
        kept_history = refinement.history[0 if self.options.keep_history else -1 :]
        history, log_probs = (x.to("cpu", copy=True) for x in (kept_history, refinement.log_probs))
        row_scores, row_lengths, row_passes = (
            values.flatten().tolist() for values in (refinement.scores, lengths, refinement.passes)
        )

        def hypothesis(row: int) -> Hypothesis:
            length, steps = row_lengths[row], row_passes[row]
            drafts: Any = history[:steps, row, :length] if self.options.keep_history else []
            return {
                "tokens": history[-1, row, :length],
                "score": row_scores[row],
                "positional_scores": log_probs[row, :length],
                "alignment": None,
                "steps": steps,
                "history": [{"tokens": draft} for draft in drafts],
            }

        def best(first: int) -> list[Hypothesis]:
            rows = range(first, first + lengths.size(1))
            rows_in = (row for row in rows if row_scores[row] != -math.inf)
            ranked = sorted(rows_in, key=lambda row: -row_scores[row])
            return [hypothesis(row) for row in ranked[: self.options.nbest]]

        return [best(first) for first in range(0, lengths.numel(), lengths.size(1))]
