"""CTC (Graves et al. 2006): a target of N tokens may lie anywhere in more than N slots.

A token fills one slot or several in a row. EOS is the blank, which fills the others and must part
two equal tokens. Shapes as in `modules`, with L slots.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.selection import draws, equals_previous

# Training varies the stretch this much, so that the model does not count on an exact length.
JITTER = 0.2


class Alignment(NamedTuple):
    """What each of the flat slots may hold."""

    tokens: Tensor  # [slots, N + 1]: the blank, then the slot's target
    shares: Tensor  # the same shape: each one's probability, given the whole target

    @property
    def likeliest(self) -> Tensor:
        return self.tokens.gather(1, self.shares.argmax(dim=1, keepdim=True)).squeeze(1)


def slot_counts(lengths: Tensor, stretch: float | Tensor, limit: int) -> Tensor:
    # Without the margin, rounding would make 1.2 * 25 into 31 slots.
    return (lengths * stretch - 1e-3).ceil().long().clamp(max=limit)


def slots_for(target: Tensor, stretch: float, *, limit: int, pad: int, jitter: bool) -> Tensor:
    """[B] numbers of slots that can hold the targets, unless `limit` is too low."""
    present = target.ne(pad)
    lengths, repeats = present.sum(dim=1), (equals_previous(target) & present).sum(dim=1)
    noise = JITTER * (2 * draws(lengths) - 1) if jitter else 0
    return slot_counts(lengths, stretch + noise, limit).maximum(lengths + repeats).clamp(max=limit)


def align(logits: Tensor, layout: Layout, target: Tensor, *, pad: int, eos: int) -> Alignment:
    """Weigh every placing of the [B, N] targets by the [slots, V] logits.

    Cross-entropy against the result has CTC's gradient. A target that does not fit gets no shares.
    """
    classes = F.pad(target, (1, 0), value=eos)
    tokens = layout.pack(classes.unsqueeze(1).expand(-1, layout.width, -1))
    # Only these few columns matter, since a factor common to a slot cancels out of its shares.
    scores = layout.spread(logits.detach().gather(1, tokens).float().log_softmax(dim=1))
    first_equal = target.unsqueeze(2).eq(classes.unsqueeze(1)).int().argmax(dim=2)
    words = target.ne(pad).sum(dim=1) - 1
    with torch.enable_grad():
        by_slot = scores.requires_grad_().transpose(0, 1)
        losses = F.ctc_loss(by_slot, first_equal, layout.lengths, words, reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), scores)
    # torch's gradient is the probability less the share.
    shares = (scores.detach().exp() - gradient).where(losses.isfinite()[:, None, None], 0)
    return Alignment(tokens, layout.pack(shares).where(layout.real.unsqueeze(1), 0))


def blank_repeats(slots: Tensor, eos: int) -> Tensor:
    """Keep the first slot of each run, so that to drop every EOS leaves the sentence."""
    return slots.masked_fill(equals_previous(slots), eos)
