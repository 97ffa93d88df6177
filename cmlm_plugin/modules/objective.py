"""What a CMLM can be taught beyond the paper. Each needs a first pass that sees only masks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cmlm_plugin.modules.decoder import Decoder, Frame, Source
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.mistakes import Exercise, with_glances, with_guesses
from cmlm_plugin.modules.selection import at_random, highest
from cmlm_plugin.modules.slots import Alignment, align, slots_for


@dataclass(frozen=True, kw_only=True)
class Objective:
    stretch: float | None  # slots for each token, with CTC
    glancing: float
    correction: float
    eos: int

    @property
    def revises(self) -> bool:
        """Whether the model learns to predict the tokens that it can see."""
        return bool(self.stretch or self.correction)

    def exercise(
        self, decoder: Decoder, frame: Frame, source: Source, plain: Exercise, target: Tensor | None
    ) -> Exercise:
        """What to train on in place of the paper's exercise."""
        if not (decoder.training and (self.glancing or self.correction)):
            return plain
        assert target is not None
        guesses = frame.layout.spread(highest(_first_pass(decoder, frame, source)))
        return self._with_mistakes(plain, target, guesses, frame.layout, decoder.settings.mask)

    def predict_slots(
        self, decoder: Decoder, encoding: Encoding, tokens: Tensor, target: Tensor
    ) -> tuple[Layout, Tensor, Alignment]:
        """The slots, the flat logits of all of them, and what they should hold.

        In training, as large a share of the slots is visible as of the `tokens`. They show the
        target as the first pass would place it.
        """
        pad, mask, limit = (
            decoder.settings.pad,
            decoder.settings.mask,
            decoder.settings.max_positions,
        )
        assert self.stretch
        slots = slots_for(target, self.stretch, limit=limit, pad=pad, jitter=decoder.training)
        frame = decoder.sentence_frame(encoding, slots.unsqueeze(1), int(slots.max()))
        layout, source = frame.layout, decoder.read(encoding)
        logits = _first_pass(decoder, frame, source)
        if decoder.training:
            placed = layout.spread(align(logits, layout, target, pad=pad, eos=self.eos).likeliest)
            guesses = layout.spread(highest(logits))
            del logits
            share = tokens.eq(mask).sum(dim=1) / tokens.ne(pad).sum(dim=1)
            masked = at_random(layout.present, (share * slots).ceil().long())
            plain = Exercise(placed.masked_fill(masked, mask), masked)
            inputs = self._with_mistakes(plain, placed, guesses, layout, mask).inputs
            logits = _flat_logits(decoder, inputs, frame, source)
        return layout, logits, align(logits, layout, target, pad=pad, eos=self.eos)

    def _with_mistakes(
        self, plain: Exercise, target: Tensor, guesses: Tensor, layout: Layout, mask: int
    ) -> Exercise:
        mixed = with_guesses(plain, guesses, layout.present, rate=self.correction)
        return with_glances(mixed, target, guesses, layout.present, share=self.glancing, mask=mask)


def _flat_logits(decoder: Decoder, inputs: Tensor, frame: Frame, source: Source) -> Tensor:
    return decoder.logits(frame.layout.pack(decoder(inputs, frame, source)))


@torch.no_grad()
def _first_pass(decoder: Decoder, frame: Frame, source: Source) -> Tensor:
    masks = torch.full_like(frame.layout.present, decoder.settings.mask, dtype=torch.long)
    logits = _flat_logits(decoder, masks, frame, source)
    torch.clear_autocast_cache()  # --amp would reuse these casts, which carry no gradient
    return logits
