"""Corpus BLEU from the counts that `--eval-bleu` logs for each batch.

fairseq's own version keeps numpy arrays in the checkpoint, which `weights_only` loading refuses,
and reports nothing when all the hypotheses are empty.
"""

from typing import Any

from fairseq.logging import metrics
from fairseq.tasks.translation import EVAL_BLEU_ORDER
from sacrebleu.metrics import BLEU

MATCHES = [f"_bleu_counts_{order}" for order in range(EVAL_BLEU_ORDER)]
TOTALS = [f"_bleu_totals_{order}" for order in range(EVAL_BLEU_ORDER)]
LENGTHS = ["_bleu_sys_len", "_bleu_ref_len"]


def log_bleu(logging_outputs: list[dict[str, Any]]) -> None:
    if not any(LENGTHS[0] in log for log in logging_outputs):
        return
    for key in MATCHES + TOTALS + LENGTHS:
        metrics.log_scalar(key, int(sum(log.get(key, 0) for log in logging_outputs)))
    metrics.log_derived("bleu", _corpus_bleu)


def _corpus_bleu(meters: Any) -> float:
    matches, totals, (produced, expected) = (
        [int(meters[key].sum) for key in keys] for keys in (MATCHES, TOTALS, LENGTHS)
    )
    return round(BLEU.compute_bleu(matches, totals, produced, expected, "exp").score, 2)
