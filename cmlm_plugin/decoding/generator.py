"""Mask-predict behind the interface that fairseq's commands call."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from cmlm_plugin.data.symbols import never_output
from cmlm_plugin.decoding.choice import best_words
from cmlm_plugin.decoding.mask_predict import Refinement, likeliest_lengths, mask_predict
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.errors import UsageError
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.padding import within

Hypothesis = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class MaskPredictOptions:
    """As in fairseq's beam search, the limits on length do not count the final EOS."""

    passes: Passes
    candidates: int
    nbest: int = 1
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int | None = None  # None leaves only the model's own limit
    gold_length: bool = False
    keep_history: bool = False


class MaskPredictGenerator:
    def __init__(self, dictionary: Dictionary, options: MaskPredictOptions) -> None:
        self.options = options
        self.eos = dictionary.eos()
        self.pad = dictionary.pad()
        self.banned = torch.tensor(never_output(dictionary))

    @torch.no_grad()
    def generate(
        self, models: list[CMLMModel], sample: dict[str, Any], **refused_earlier: None
    ) -> list[list[Hypothesis]]:
        """Each sentence's best hypotheses, best first."""
        (model,) = models
        source_tokens = sample["net_input"]["src_tokens"]
        encoding = model.encoder(source_tokens)
        max_words = self._max_words(encoding.lengths, model.decoder.settings.max_positions)
        # Nothing translates to nothing. A model would invent a sentence.
        empty = (source_tokens.eq(self.pad) | source_tokens.eq(self.eos)).all(dim=1)

        if self.options.gold_length:
            lengths = self._gold_lengths(sample).unsqueeze(1)
            real = torch.ones_like(lengths, dtype=torch.bool)
        else:
            lengths, real = likeliest_lengths(
                model.encoder.predict_lengths(encoding),
                self.options.candidates,
                shortest=self.options.min_len + 1,
                longest=max_words + 1,
            )
        lengths = lengths.masked_fill(empty.unsqueeze(1), 1)
        real[:, 1:] &= ~empty.unsqueeze(1)

        passes = self.options.passes.for_lengths(lengths)
        refinement = self._refine(model, encoding, lengths, passes, max_words.masked_fill(empty, 0))
        return self._rank(refinement, lengths, passes, real)

    def _max_words(self, source_lengths: Tensor, max_positions: int) -> Tensor:
        options = self.options
        if options.max_len_b is None:
            return torch.full_like(source_lengths, max_positions)
        limits = [int(options.max_len_a * n + options.max_len_b) for n in source_lengths.tolist()]
        return source_lengths.new_tensor([min(limit, max_positions) for limit in limits])

    def _gold_lengths(self, sample: dict[str, Any]) -> Tensor:
        if sample.get("target") is None:
            raise UsageError("--gold-length needs references: use fairseq-generate on paired data.")
        return sample["target"].ne(self.pad).sum(dim=1)

    def _refine(
        self,
        model: CMLMModel,
        encoding: Encoding,
        lengths: Tensor,
        passes: Tensor,
        max_words: Tensor,
    ) -> Refinement:
        decoder = model.decoder
        width = int(lengths.max())
        frame = decoder.sentence_frame(encoding, lengths, width)
        source = decoder.read(encoding)
        banned = self.banned.to(lengths.device)

        def predict(tokens: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            positions, sentences = wanted % width, wanted // (width * lengths.size(1))
            return best_words(
                decoder,
                decoder(tokens, frame, source, wanted=wanted),
                banned=banned,
                eos=self.eos,
                no_eos=positions < self.options.min_len,
                only_eos=positions >= max_words[sentences],
            )

        present = within(lengths.flatten(), width)
        return mask_predict(predict, present, passes.flatten(), mask=decoder.settings.mask)

    def _rank(
        self, refinement: Refinement, lengths: Tensor, passes: Tensor, real: Tensor
    ) -> list[list[Hypothesis]]:
        means = refinement.log_probs.sum(dim=1).view_as(lengths) / lengths
        order = means.masked_fill(~real, -torch.inf).argsort(dim=1, descending=True, stable=True)
        tokens, log_probs = refinement.tokens.cpu(), refinement.log_probs.cpu()
        history = torch.stack(refinement.history).cpu() if self.options.keep_history else None
        row_means, row_lengths, row_passes, row_is_real = (
            values.flatten().tolist() for values in (means, lengths, passes, real)
        )

        def hypothesis(row: int) -> Hypothesis:
            length, steps = row_lengths[row], row_passes[row]
            drafts: Any = [] if history is None else history[:steps, row, :length]
            return {
                "tokens": tokens[row, :length],
                "score": row_means[row],
                "positional_scores": log_probs[row, :length],
                "alignment": None,
                "steps": steps,
                "history": [{"tokens": draft} for draft in drafts],
            }

        first_rows = torch.arange(0, lengths.numel(), lengths.size(1)).unsqueeze(1)
        best_rows = (first_rows + order[:, : self.options.nbest].cpu()).tolist()
        return [[hypothesis(row) for row in rows if row_is_real[row]] for rows in best_rows]
