"""Sentence pairs whose decoder input is the target with some tokens masked."""

from typing import Any

import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset

from cmlm_plugin.data.noise import Noise
from cmlm_plugin.data.target_masking import choose_masked


class MaskedPairs(BaseWrapperDataset):
    def __init__(self, pairs: LanguagePairDataset, *, mask: int, seed: int, fresh: bool) -> None:
        """With `fresh`, each epoch has new masks. Otherwise they never change."""
        super().__init__(pairs)
        pairs.input_feeding = False
        self.pad = pairs.src_dict.pad()
        self.mask = mask
        self.seed = seed
        self.fresh = fresh
        self.epoch = 0

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        # A reused loader keeps its worker processes, which never hear of the new epoch.
        return not self.fresh

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if self.fresh:
            self.epoch = epoch

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if (target := batch.get("target")) is not None:
            noise = Noise.of(batch["id"].numpy(), seed=self.seed, epoch=self.epoch)
            masked = torch.from_numpy(choose_masked(target.ne(self.pad).numpy(), noise))
            batch["net_input"]["prev_output_tokens"] = target.masked_fill(masked, self.mask)
        return batch
