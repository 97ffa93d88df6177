"""Mask-predict behind the interface that fairseq's commands call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.data.symbols import is_empty, never_output
from cmlm_plugin.decoding.choice import best_words, mean_probability
from cmlm_plugin.decoding.mask_predict import Refinement, Shortcuts, likeliest_lengths, mask_predict
from cmlm_plugin.decoding.reranking import left_to_right_scores
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.errors import UsageError
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.replay import Replayer

Hypothesis = dict[str, Any]

# A CPU decodes a batch in parts whose widest activation has about this size, to stay in its cache.
CPU_FLOATS_AT_ONCE = 1 << 22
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
    lenpen: float = 1.0
    length_prob_weight: float = 0.0
    gold_length: bool = False
    keep_history: bool = False


class MaskPredictGenerator:
    def __init__(
        self,
        models: Sequence[CMLMModel],
        dictionary: Dictionary,
        options: MaskPredictOptions,
        reranker: CMLMModel | None = None,
    ) -> None:
        self.models = models
        self.reranker = reranker
        limits = (model.max_positions() for model in [*models, reranker] if model)
        self.max_source, self.max_target = map(min, zip(*limits, strict=True))
        self.options = options
        self.eos = dictionary.eos()
        self.pad = dictionary.pad()
        self.banned = torch.tensor([self.eos, *never_output(dictionary)])
        self.replayer = Replayer()

    def generate(
        self, models: Any, sample: dict[str, Any], **refused_earlier: None
    ) -> list[list[Hypothesis]]:
        """Each sentence's best hypotheses, best first."""
        tokens = sample["net_input"]["src_tokens"]
        target = sample.get("target") if self.options.gold_length else None
        if self.options.gold_length and target is None:
            raise UsageError("--gold-length needs references: use fairseq-generate on paired data.")
        widest = self.models[0].decoder.settings.ffn_width
        floats = tokens.numel() * self.options.candidates * widest
        parts = -(-floats // CPU_FLOATS_AT_ONCE) if tokens.is_cpu else 1
        results = []
        for rows in torch.arange(len(tokens), device=tokens.device).chunk(parts):
            with torch.inference_mode():
                decoded = self._decode(tokens[rows], None if target is None else target[rows])
            results += self._rank(*decoded)
        return results

    def _decode(self, tokens: Tensor, target: Tensor | None) -> tuple[Tensor, Refinement]:
        self.banned = self.banned.to(tokens.device)
        size = tokens.numel() * self.options.candidates
        replay = tokens.is_cuda and self.models[0].frozen and size <= MOST_REPLAYED_TOKENS
        run: Any = self.replayer if replay else lambda function, *inputs: function(*inputs)

        def bucket(width: int, limit: int) -> int:
            return min(limit, width + -width % REPLAYED_WIDTH_STEP) if replay else width

        spare = bucket(tokens.size(1), self.max_source) - tokens.size(1)
        lengths, *planned = run(self._plan, None, F.pad(tokens, (0, spare), value=self.pad))
        if target is not None:
            lengths = target.ne(self.pad).sum(dim=1).minimum(planned[0] + 1).unsqueeze(1)
        width = bucket(int(lengths.max()), self.max_target)
        refinement = Refinement(*run(self._refine, width, lengths, *planned))
        if self.reranker is None:
            return lengths, refinement
        sums, counts = left_to_right_scores(
            self.reranker, tokens, refinement.history[-1], lengths, self.eos
        )
        scores = (sums / counts**self.options.lenpen).where(refinement.scores.isfinite(), -math.inf)
        return lengths, refinement._replace(scores=scores)

    def _plan(self, _: None, source_tokens: Tensor) -> tuple[Tensor, ...]:
        """The [B, C] lengths to try, [B] limits on words, all lengths' scores, the encodings."""
        options = self.options
        encodings = [model.encoder(source_tokens) for model in self.models]
        length_scores = mean_probability(
            [
                model.encoder.predict_lengths(encoding)[:, : self.max_target + 1]
                for model, encoding in zip(self.models, encodings, strict=True)
            ]
        )
        source_lengths = encodings[0].lengths
        max_words = torch.full_like(source_lengths, self.max_target)
        if options.max_len_b is not None:
            asked = options.max_len_a * source_lengths.double() + options.max_len_b
            max_words = asked.minimum(max_words).long()
        lengths = likeliest_lengths(
            length_scores,
            options.candidates,
            shortest=options.min_len + 1,
            longest=max_words + 1,
        )
        empty = is_empty(source_tokens, pad=self.pad, eos=self.eos)
        only_eos = torch.arange(lengths.size(1), device=lengths.device) == 0
        lengths = torch.where(empty.unsqueeze(1), only_eos, lengths)
        return lengths, max_words.masked_fill(empty, 0), length_scores, *chain(*encodings)

    def _refine(
        self, width: int, lengths: Tensor, max_words: Tensor, length_scores: Tensor, *parts: Tensor
    ) -> Refinement:
        options, remaining, readers = self.options, iter(parts), []
        for decoder in (model.decoder for model in self.models):
            encoding = Encoding(*islice(remaining, len(Encoding._fields)))
            frame = decoder.sentence_frame(encoding, lengths, width)
            readers.append((decoder, frame, decoder.read(encoding)))

        def predict(tokens: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            positions, sentences = wanted % width, wanted // (width * lengths.size(1))
            return best_words(
                [
                    (decoder, decoder(tokens, frame.narrowed_to(wanted), source, wanted=wanted))
                    for decoder, frame, source in readers
                ],
                banned=self.banned,
                eos=self.eos,
                no_eos=positions < options.min_len,
                only_eos=positions >= max_words[sentences],
            )

        prior = options.length_prob_weight * length_scores.gather(1, lengths.clamp(min=1))
        return mask_predict(
            predict,
            lengths,
            width,
            options.passes,
            options.shortcuts,
            self.models[0].decoder.settings.mask,
            score=lambda sums: (sums + prior) / lengths**options.lenpen,
        )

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
