"""Filling in the masks of a line with a model that MASS has pre-trained."""

from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from cmlm_plugin.data.span_masking import shift
from cmlm_plugin.decoding.choice import Chooser, WordRules
from cmlm_plugin.decoding.mask_predict import Shortcuts, mask_predict
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.models.cmlm import CMLMModel


class SpanFiller:
    """Greedy from left to right, or by mask-predict, as the model was trained."""

    def __init__(
        self, dictionary: Dictionary, *, language_row: int, passes: Passes, shortcuts: Shortcuts
    ) -> None:
        self.eos, self.pad = dictionary.eos(), dictionary.pad()
        self.choose = Chooser(dictionary, WordRules())
        self.language_row = language_row
        self.passes = passes
        self.shortcuts = shortcuts

    @torch.no_grad()
    def generate(
        self, models: list[CMLMModel], sample: dict[str, Any], **refused_earlier: None
    ) -> list[list[dict[str, Any]]]:
        (model,) = models
        results = []
        for row in sample["net_input"]["src_tokens"]:
            line = row[row != self.pad]
            scores = torch.zeros_like(line, dtype=torch.float32)
            gaps = line.eq(model.decoder.settings.mask).nonzero().squeeze(1)
            if len(gaps):
                line[gaps], scores[gaps] = self._fill(model, line, gaps)
            score = float(scores.sum()) / max(1, len(gaps))
            results.append(
                [{"tokens": line, "score": score, "positional_scores": scores, "alignment": None}]
            )
        return results

    def _fill(self, model: CMLMModel, line: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
        decoder, mask = model.decoder, model.decoder.settings.mask
        language = line.new_tensor([self.language_row])
        source = decoder.read(model.encoder(line[None], language))
        length = line.new_tensor([len(gaps)])
        frame = model.open_frame(length, len(gaps), gaps[None], language)

        def predict(tokens: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            states = decoder(tokens, frame, source, wanted=wanted)
            always = torch.ones_like(wanted, dtype=torch.bool)
            return self.choose([(decoder, states)], no_eos=always, only_eos=~always)

        if not model.left_to_right:
            filled = mask_predict(
                predict, line[None, gaps], length[None], self.passes, self.shortcuts, mask
            )
            return filled.history[-1, 0], filled.log_probs[-1, 0]

        words, scores = line[gaps], torch.zeros_like(gaps, dtype=torch.float32)
        for step in torch.arange(len(gaps), device=line.device).split(1):
            inputs = shift(
                words[None].cpu().numpy(), gaps[None].cpu().numpy(), mask=mask, pad=self.pad
            )
            words[step], scores[step] = predict(line.new_tensor(inputs), step)
        return words, scores
