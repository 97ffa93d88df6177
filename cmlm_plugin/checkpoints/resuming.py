"""Checks on the checkpoint that a training run starts from."""

from pathlib import Path
from typing import Any

from cmlm_plugin.checkpoints.loading import load_checkpoint
from cmlm_plugin.errors import UsageError


def check_start(path: str, cfg: Any, *, resuming: bool) -> None:
    """Left alone, fairseq would train from scratch, or overwrite another kind of run."""
    if not Path(path).is_file():
        named = cfg.checkpoint
        if path in (named.finetune_from_model, named.restore_file, named.continue_once):
            raise UsageError(f"{path} is not a file. Name a checkpoint, or a folder's model.pt.")
        return
    checkpoint = load_checkpoint(Path(path))
    saved = checkpoint["cfg"]["model"]
    if resuming and "last_optimizer_state" not in checkpoint:
        raise UsageError(
            f"{path} has no optimizer state, so the run cannot resume. "
            "Start from it with --finetune-from-model and a new --save-dir."
        )
    if resuming and _kind(saved) != _kind(cfg.model):
        raise UsageError(
            f"{path} is from a run of {_kind(saved)}, and this is {_kind(cfg.model)}. "
            "Resume with the same flags, or fine-tune into a new --save-dir."
        )


def _kind(model: Any) -> str:
    if model["trained_by"] == "mass":
        return "--task mass" + ("" if model["left_to_right"] else " --mass-parallel")
    if stretch := model.get("ctc_stretch"):
        return f"--task cmlm --ctc-stretch {stretch}"
    if model.get("correction"):
        return "--task cmlm --correction"
    return "--task cmlm" + (" --left-to-right" if model["left_to_right"] else "")
