"""The loss on the predicted tokens, plus the loss on the length."""

import math
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor, nn
from torch.nn import functional as F

from cmlm_plugin.criterions.cross_entropy import smoothed_cross_entropy
from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, require_at_least, require_fraction
from cmlm_plugin.modules.padding import pad_on_right
from cmlm_plugin.modules.selection import highest
from cmlm_plugin.modules.slots import Alignment

BITS = 1 / math.log(2)
# Each logged sum: what it is averaged over, and its unit.
AVERAGES = {
    "loss": ("sample_size", BITS),
    "token_loss": ("predicted_tokens", BITS),
    "nll_loss": ("predicted_tokens", BITS),
    "accuracy": ("predicted_tokens", 100),
    "length_loss": ("nsentences", BITS),
    "length_accuracy": ("nsentences", 100),
}


@dataclass
class CMLMLossConfig(FairseqDataclass):
    label_smoothing: float = flag(0.1, "label smoothing of the token loss")
    length_loss_factor: float = flag(1.0, "weight of a sentence's length against one token")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("cmlm_loss", dataclass=CMLMLossConfig)
class CMLMLoss(FairseqCriterion):
    def __init__(self, task: Any, cfg: CMLMLossConfig) -> None:
        super().__init__(task)
        if not hasattr(task, "dictionary_paths"):
            raise UsageError("--criterion cmlm_loss needs --task cmlm or --task mass.")
        require_fraction(cfg, "label_smoothing")
        require_at_least(0, cfg, "length_loss_factor")
        self.label_smoothing = cfg.label_smoothing
        self.length_loss_factor = cfg.length_loss_factor
        self.sentence_avg = cfg.sentence_avg

    def forward(
        self, model: nn.Module, sample: dict[str, Any]
    ) -> tuple[Tensor, Tensor | int, dict[str, Any]]:
        """Return sums. fairseq divides by the total sample size of all ranks and micro-batches."""
        target = pad_on_right(sample["target"], self.padding_idx)
        prediction = model(**sample["net_input"], target=target)
        logits, counted = prediction.logits, prediction.counted
        tokens, shares = prediction.alignment or Alignment(
            target.flatten()[prediction.places, None],
            counted.unsqueeze(1),
        )
        loss, nll_loss = smoothed_cross_entropy(logits, tokens, shares, self.label_smoothing)
        log: dict[str, Any] = {"token_loss": loss.detach(), "nll_loss": nll_loss}
        if not model.training:
            log["accuracy"] = (highest(logits).unsqueeze(1).eq(tokens) * shares).sum()

        if (length_log_probs := prediction.length_log_probs) is not None:
            lengths = target.ne(self.padding_idx).sum(dim=1)
            length_loss = F.nll_loss(length_log_probs, lengths, reduction="sum")
            loss = loss + self.length_loss_factor * length_loss
            log["length_loss"] = length_loss.detach()
            log["length_accuracy"] = length_log_probs.argmax(dim=1).eq(lengths).sum()

        predicted_tokens = counted.sum()
        sample_size = len(target) if self.sentence_avg else predicted_tokens
        log |= {
            "loss": loss.detach(),
            "sample_size": sample_size,
            "predicted_tokens": predicted_tokens,
            "ntokens": sample["ntokens"],
            "nsentences": len(target),
        }
        return loss, sample_size, log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        def total(key: str) -> float:
            return float(sum(log.get(key, 0) for log in logging_outputs))

        for key, (count_key, unit) in AVERAGES.items():
            if any(key in log for log in logging_outputs) and (count := total(count_key)):
                metrics.log_scalar(key, total(key) * unit / count, count, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
