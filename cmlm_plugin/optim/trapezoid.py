"""A learning rate that rises, stays flat, and falls to zero at the last update."""

from dataclasses import dataclass
from typing import List

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, require_at_least, require_fraction


@dataclass
class TrapezoidConfig(FairseqDataclass):
    warmup_updates: int = flag(100, "updates over which the rate rises to --lr")
    decay_fraction: float = flag(0.6, "the last part of --max-update, over which it falls to 0")
    lr: List[float] = II("optimization.lr")
    max_update: int = II("optimization.max_update")


@register_lr_scheduler("trapezoid", dataclass=TrapezoidConfig)
class Trapezoid(FairseqLRScheduler):
    def __init__(self, cfg: TrapezoidConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_update < 1:
            raise UsageError("--lr-scheduler trapezoid needs --max-update, where the rate ends.")
        if len(cfg.lr) != 1:
            raise UsageError("--lr-scheduler trapezoid takes one --lr, not a list.")
        require_at_least(0, cfg, "warmup_updates")
        require_fraction(cfg, "decay_fraction", one_allowed=True)
        self.peak = cfg.lr[0]
        self.last_update = cfg.max_update
        self.rise = max(1, cfg.warmup_updates)
        self.fall = max(1, cfg.decay_fraction * cfg.max_update)
        self.step_update(0)

    def step_update(self, num_updates: int) -> float:
        """Set the rate of the next update, after `num_updates` have been made."""
        left = max(0, self.last_update - num_updates)
        rate = self.peak * min(1, (num_updates + 1) / self.rise, left / self.fall)
        self.optimizer.set_lr(rate)
        return rate
