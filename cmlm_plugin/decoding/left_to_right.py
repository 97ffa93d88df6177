"""A causal model in the form that fairseq's beam search drives."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from torch import Tensor

from cmlm_plugin.data.symbols import is_empty, never_output
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.modules.attention import Cache
from cmlm_plugin.modules.decoder import Source


@dataclass(frozen=True)
class SharedSource:
    """One copy of each sentence's keys and values for all its beams."""

    source: Source
    beams: int


class SourceReader(FairseqEncoder):
    def __init__(self, model: CMLMModel, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.model = model

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> SharedSource:
        return SharedSource(self.model.decoder.read(self.model.encoder(src_tokens)), beams=0)

    def reorder_encoder_out(self, shared: SharedSource, new_order: Tensor) -> SharedSource:
        """The first call makes the beams. Later ones reorder them, or drop whole sentences."""
        sentences = len(shared.source[0].layout.lengths)
        if not shared.beams:
            return SharedSource(shared.source, len(new_order) // sentences)
        if len(new_order) == sentences * shared.beams:
            return shared
        unfinished = new_order[:: shared.beams] // shared.beams
        return SharedSource([layer.select(unfinished) for layer in shared.source], shared.beams)


class StepDecoder(FairseqIncrementalDecoder):
    def __init__(self, model: CMLMModel, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.model = model
        self.banned = torch.tensor(never_output(dictionary))

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: SharedSource,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, None]:
        """Logits of the next token, given a cache. Without one, logits at every position."""
        decoder, tokens, caches, positions = self.model.decoder, prev_output_tokens, None, None
        if incremental_state is not None:
            caches = incremental_state.setdefault("caches", [Cache() for _ in decoder.layers])
            tokens, positions = tokens[:, -1:], tokens.new_full((1, 1), tokens.size(1) - 1)
        rows, width = tokens.shape
        frame = self.model.open_frame(tokens.new_full((rows,), width), width, positions, None)
        states = decoder(tokens, frame, encoder_out.source, caches=caches)
        return decoder.logits(states.flatten(0, 1)).unflatten(0, tokens.shape), None

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        scores = net_output[0].log_softmax(dim=-1, dtype=torch.float32)
        scores.index_fill_(-1, self.banned.to(scores.device), -torch.inf)
        return scores if log_probs else scores.exp()

    def reorder_incremental_state_scripting(
        self, incremental_state: dict[str, Any], new_order: Tensor
    ) -> None:
        for cache in incremental_state["caches"]:
            cache.past = cache.past.index_select(0, new_order)

    def max_positions(self) -> int:
        return self.model.decoder.settings.max_positions


def as_stock_model(
    model: CMLMModel, source: Dictionary, target: Dictionary
) -> FairseqEncoderDecoderModel:
    return FairseqEncoderDecoderModel(SourceReader(model, source), StepDecoder(model, target))


class LeftToRightGenerator:
    """One of fairseq's generators, given the adapted models in place of the real ones."""

    def __init__(
        self, stock: Any, models: list[FairseqEncoderDecoderModel], dictionary: Dictionary
    ) -> None:
        self.stock = stock
        self.models = models
        self.pad, self.eos = dictionary.pad(), dictionary.eos()

    def generate(self, models: Any, sample: dict[str, Any], **options: Any) -> list[list[Any]]:
        results = self.stock.generate(self.models, sample, **options)
        if sample.get("target") is not None:
            return results
        empty = is_empty(sample["net_input"]["src_tokens"], pad=self.pad, eos=self.eos).tolist()
        return [
            [self._nothing()] if skip else found for found, skip in zip(results, empty, strict=True)
        ]

    def _nothing(self) -> dict[str, Any]:
        tokens, scores = torch.tensor([self.eos]), torch.zeros(1)
        return {"tokens": tokens, "score": 0.0, "positional_scores": scores, "alignment": None}
