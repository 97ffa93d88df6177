"""fairseq-train, after which each rank saves its weights and the masks that it trained on."""

import os
import sys
from pathlib import Path

import torch
from fairseq.trainer import Trainer
from fairseq_cli import train

stock_step, masks = Trainer.train_step, []


def train_step(trainer, samples):
    log = stock_step(trainer, samples)
    model = trainer.get_model()
    if samples[0]:
        masks.append(
            (samples[0]["net_input"]["prev_output_tokens"] == model.decoder.settings.mask).tolist()
        )
    state = {"weights": model.state_dict(), "masks": masks, "updates": trainer.get_num_updates()}
    torch.save(state, Path(trainer.cfg.checkpoint.save_dir, f"rank{os.environ['RANK']}"))
    return log


if __name__ == "__main__":
    Trainer.train_step = train_step
    train.cli_main()
    # One that is left can abort the exit, though only when it is scheduled late.
    if sys.platform == "linux":
        threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
        assert threads and not any("gloo" in name for name in threads), threads
