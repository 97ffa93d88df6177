"""Finished candidates in the form that fairseq's commands print."""

import math
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cmlm_plugin.decoding.mask_predict import Refinement

Hypothesis = dict[str, Any]


def rank(
    lengths: Tensor, refinement: Refinement, *, nbest: int, keep_history: bool, blank: int | None
) -> list[list[Hypothesis]]:
    """Each sentence's best hypotheses, best first. The slots that hold `blank` are left out."""
    # Copies, because fairseq changes the scores in place, outside inference mode.
    first_kept = 0 if keep_history else -1
    tokens, log_probs, predicted = (x[first_kept:].to("cpu", copy=True) for x in refinement[:3])
    row_scores, row_lengths, row_passes = (
        values.flatten().tolist() for values in (refinement.scores, lengths, refinement.passes)
    )

    def hypothesis(row: int) -> Hypothesis:
        length, steps = row_lengths[row], row_passes[row]
        history = [
            {
                "tokens": tokens[step, row, :length],
                "positional_scores": log_probs[step, row, :length],
                "predicted": predicted[step, row, :length],
            }
            for step in range(steps if keep_history else 0)
        ]
        final, scores = tokens[-1, row, :length], log_probs[-1, row, :length]
        if blank is not None:
            words = final != blank
            final = F.pad(final[words], (0, 1), value=blank)
            scores = F.pad(scores[words], (0, 1))  # no slot predicts the end
        return {
            "tokens": final,
            "score": row_scores[row],
            "positional_scores": scores,
            "alignment": None,
            "steps": steps,
            "slots": length,
            "history": history,
        }

    def best(first: int) -> list[Hypothesis]:
        rows = range(first, first + lengths.size(1))
        rows_in = (row for row in rows if row_scores[row] != -math.inf)
        return [
            hypothesis(row) for row in sorted(rows_in, key=lambda row: -row_scores[row])[:nbest]
        ]

    return [best(first) for first in range(0, lengths.numel(), lengths.size(1))]
