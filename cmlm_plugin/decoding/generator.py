"""Mask-predict behind the interface that fairseq's commands call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import torch
from fairseq.data import Dictionary
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.data.symbols import is_empty
from cmlm_plugin.decoding.choice import Chooser, WordRules, mean_probability, score_words
from cmlm_plugin.decoding.hypotheses import Hypothesis, rank
from cmlm_plugin.decoding.lengths import candidate_lengths
from cmlm_plugin.decoding.mask_predict import Refinement, Shortcuts, mask_predict
from cmlm_plugin.decoding.reranking import left_to_right_scores
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.padding import pad_on_right
from cmlm_plugin.modules.slots import blank_repeats, slot_counts
from cmlm_plugin.replay import Replayer

# A CPU decodes a batch in parts of about this many source tokens times candidates. Larger ones
# are no faster, and leave large holes in the heap.
CPU_TOKENS_AT_ONCE = 2048
# Beyond this many source tokens times candidates, a GPU is kept busy without CUDA graphs.
MOST_REPLAYED_TOKENS = 16384
REPLAYED_WIDTH_STEP = 16


@dataclass(frozen=True, kw_only=True)
class MaskPredictOptions:
    """As in fairseq's beam search, the limits on length do not count the final EOS."""

    passes: Passes
    candidates: int
    shortcuts: Shortcuts = field(default_factory=Shortcuts)
    words: WordRules = field(default_factory=WordRules)
    nbest: int = 1
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int | None = None  # None leaves only the model's own limit
    revise: bool = True  # where every model was trained to correct what it sees
    lenpen: float = 1.0
    length_prob_weight: float = 0.0
    from_reference: Literal["length", "words"] | None = None
    keep_history: bool = False


class Given(NamedTuple):
    """What is known of each output beforehand, as [B, any] tokens."""

    prefix: Tensor | None
    reference: Tensor | None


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
        self.stretch = models[0].objective.stretch
        self.eos, self.pad = dictionary.eos(), dictionary.pad()
        self.choose = Chooser(dictionary, options.words)
        self.replayer = Replayer()

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        **refused_earlier: None,
    ) -> list[list[Hypothesis]]:
        """Each sentence's best hypotheses, best first."""
        options, tokens = self.options, sample["net_input"]["src_tokens"]
        reference = pad_on_right(sample["target"], self.pad) if options.from_reference else None
        parts = (
            -(-tokens.numel() * options.candidates // CPU_TOKENS_AT_ONCE) if tokens.is_cpu else 1
        )
        results = []
        for rows in torch.arange(len(tokens), device=tokens.device).chunk(parts):
            given = Given(*(x if x is None else x[rows] for x in (prefix_tokens, reference)))
            with torch.inference_mode():
                decoded = self._decode(tokens[rows], given)
            results += rank(
                *decoded,
                nbest=options.nbest,
                keep_history=options.keep_history,
                blank=self.eos if self.stretch else None,
            )
        return results

    def _decode(self, tokens: Tensor, given: Given) -> tuple[Tensor, Refinement]:
        small = tokens.numel() * self.options.candidates <= MOST_REPLAYED_TOKENS
        replay = (
            tokens.is_cuda and self.models[0].frozen and small and all(x is None for x in given)
        )
        run: Any = self.replayer if replay else lambda function, *inputs: function(*inputs)

        def bucket(width: int, limit: int) -> int:
            return min(limit, width + -width % REPLAYED_WIDTH_STEP) if replay else width

        spare = bucket(tokens.size(1), self.max_source) - tokens.size(1)
        lengths, *planned = run(self._plan, given, F.pad(tokens, (0, spare), value=self.pad))
        width = bucket(int(lengths.max()), self.max_target)
        refinement = Refinement(*run(self._refine, (given, width), lengths, *planned))
        if self.reranker is None:
            return lengths, refinement
        sums, counts = left_to_right_scores(
            self.reranker, tokens, refinement.history[-1], lengths, self.eos
        )
        scores = (sums / counts**self.options.lenpen).where(refinement.scores.isfinite(), -math.inf)
        return lengths, refinement._replace(scores=scores)

    def _plan(self, given: Given, sources: Tensor) -> tuple[Tensor, ...]:
        """The [B, C] slots to try, their scores, the [B] limits on words, the encodings."""
        options = self.options
        encodings = [model.encoder(sources) for model in self.models]
        length_scores = mean_probability(
            [
                model.encoder.predict_lengths(encoding)[:, : self.max_target + 1]
                for model, encoding in zip(self.models, encodings, strict=True)
            ]
        )
        fewest, most = self._word_limits(sources, given.prefix)
        if given.reference is None:
            tempered = length_scores / options.words.temperature
            limits = fewest + 1, most + 1
            lengths = candidate_lengths(
                tempered, options.candidates, *limits, options.words.sampling
            )
        else:
            lengths = given.reference.ne(self.pad).sum(dim=1, keepdim=True)
        scores = length_scores.gather(1, lengths.clamp(min=1))
        return self.slots(lengths), scores, fewest, most, *chain(*encodings)

    def slots(self, lengths: Tensor) -> Tensor:
        """The decoder's positions for candidates of these lengths."""
        return slot_counts(lengths, self.stretch, self.max_target) if self.stretch else lengths

    def _word_limits(self, sources: Tensor, prefix: Tensor | None) -> tuple[Tensor, Tensor]:
        options, source_lengths = self.options, sources.ne(self.pad).sum(dim=1)
        fewest = torch.full_like(source_lengths, options.min_len)
        most = torch.full_like(source_lengths, self.max_target)
        if options.max_len_b is not None:
            asked = options.max_len_a * source_lengths.double() + options.max_len_b
            most = asked.minimum(most).long()
        empty = is_empty(sources, pad=self.pad, eos=self.eos)
        limits = fewest.masked_fill(empty, 0), most.masked_fill(empty, 0)
        if prefix is None:
            return limits
        words = (prefix.ne(self.pad) & prefix.ne(self.eos)).sum(dim=1)
        whole = prefix.eq(self.eos).any(dim=1)
        fewest, most = (words.where(whole, limit.maximum(words)) for limit in limits)
        return fewest, most

    def _refine(
        self,
        settings: tuple[Given, int],
        lengths: Tensor,
        length_scores: Tensor,
        min_words: Tensor,
        max_words: Tensor,
        *encoded: Tensor,
    ) -> Refinement:
        (given, width), options, parts = settings, self.options, iter(encoded)
        readers, mask = [], self.models[0].decoder.settings.mask
        for decoder in (model.decoder for model in self.models):
            encoding = Encoding(*islice(parts, len(Encoding._fields)))
            frame = decoder.sentence_frame(encoding, lengths, width)
            readers.append((decoder, frame, decoder.read(encoding)))

        def predict(tokens: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            positions, sentences = wanted % width, wanted // (width * lengths.size(1))
            outputs = [
                (decoder, decoder(tokens, frame.narrowed_to(wanted), source, wanted=wanted))
                for decoder, frame, source in readers
            ]
            if given.reference is not None and options.from_reference == "words":
                words = given.reference[sentences, positions]
                return words, score_words(outputs, words)
            no_eos, only_eos = positions < min_words[sentences], positions >= max_words[sentences]
            if self.stretch:  # slots outnumber words, so the limit applies afterwards
                only_eos = max_words[sentences] == 0
            return self.choose(outputs, no_eos, only_eos)

        start = torch.full((len(lengths), width), mask, device=lengths.device)
        if given.prefix is not None:
            prefix = given.prefix[:, :width]
            start[:, : prefix.size(1)] = prefix.masked_fill(prefix == self.pad, mask)
        # A reference's word must be scored unseen, and a sample would be drawn anew in each pass.
        revise = options.revise and options.from_reference != "words" and not options.words.sampling
        revise &= all(model.objective.revises for model in self.models)
        prior = options.length_prob_weight * length_scores
        refinement = mask_predict(
            predict,
            start,
            lengths,
            options.passes,
            options.shortcuts,
            mask,
            score=lambda sums, counts: (sums + prior) / counts**options.lenpen,
            revise=revise,
            blank=self.eos if self.stretch and revise else None,
        )
        if not self.stretch:
            return refinement
        drafts = blank_repeats(refinement.history, self.eos)
        most = max_words.clamp(max=self.max_target - 1).repeat_interleave(lengths.size(1))
        surplus = drafts.ne(self.eos).cumsum(dim=2) > most.unsqueeze(1)
        return refinement._replace(history=drafts.masked_fill(surplus, self.eos))
