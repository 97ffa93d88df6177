"""Model folders: fairseq's hub layout, movable, with no optimizer state and no local path."""

import shutil
from pathlib import Path
from typing import Any

import torch
from fairseq import tasks
from omegaconf import DictConfig, OmegaConf

from cmlm_plugin.checkpoints.loading import Checkpoint, load_checkpoint
from cmlm_plugin.decoding.options import OWN_FLAGS, UNSET_BY_DEFAULT
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import MODEL_FILE, SENTENCEPIECE_FILE
from cmlm_plugin.models.cmlm import CMLMModel

# The settings that name something on the machine that trained the model.
LOCAL_SETTINGS = {
    "common": ["user_dir", "log_file", "tensorboard_logdir", "aim_repo", "plasma_path"],
    "checkpoint": ["save_dir", "restore_file", "continue_once", "finetune_from_model"],
    "distributed_training": ["distributed_init_method"],
    "ema": ["ema_seed_model"],
    "task": ["data"],
}
RUN_FLAGS = (*OWN_FLAGS, "autocast_bf16", "cuda_graphs", "truncate_source")


def build_model(checkpoint: Checkpoint, folder: Path, **task_flags: Any) -> tuple[Any, CMLMModel]:
    """The task and the loaded model, with the dictionaries that lie in `folder`."""
    cfg = OmegaConf.create({part: checkpoint["cfg"][part] for part in ("task", "model")})
    # How the run was trained and validated must not decide how the model decodes.
    defaults = tasks.TASK_DATACLASS_REGISTRY[cfg.task._name]
    plain = {name: getattr(defaults, name) for name in RUN_FLAGS if name in cfg.task}
    cfg.task.merge_with({"data": str(folder), **plain, **task_flags})
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model, from_checkpoint=True)
    model.load_state_dict(checkpoint["model"])
    return task, model.eval()


def open_translator(folder: Path) -> tuple[Any, CMLMModel]:
    if not (folder / MODEL_FILE).is_file():
        raise UsageError(f"{folder} has no {MODEL_FILE}. Give a folder that cmlm average wrote.")
    checkpoint = load_checkpoint(folder / MODEL_FILE)
    if checkpoint["cfg"]["task"]["_name"] != "cmlm":
        raise UsageError(f"{folder} is only pre-trained. Fine-tune its {MODEL_FILE} first.")
    return build_model(checkpoint, folder)


def write_model_folder(checkpoint: Checkpoint, data: Path, out: Path) -> None:
    """Fill `out` from a checkpoint and the data folder that it was trained on."""
    task, _ = build_model(checkpoint, data)  # proves that these are its dictionaries
    for dictionary in data.glob("dict*.txt"):
        shutil.copyfile(dictionary, out / dictionary.name)

    cfg = DictConfig(checkpoint["cfg"])
    # With the languages that it found in `data`.
    cfg.task = OmegaConf.to_container(task.cfg, enum_to_str=True)
    for group, names in LOCAL_SETTINGS.items():
        cfg[group].merge_with(dict.fromkeys(names))
    cfg.generation.merge_with(UNSET_BY_DEFAULT)
    cfg.bpe = None
    if (data / SENTENCEPIECE_FILE).exists():
        shutil.copyfile(data / SENTENCEPIECE_FILE, out / SENTENCEPIECE_FILE)
        cfg.bpe = {"_name": "sentencepiece", "sentencepiece_model": SENTENCEPIECE_FILE}
    portable = {
        "args": None,
        "cfg": OmegaConf.to_container(cfg),
        "model": checkpoint["model"],
        "optimizer_history": checkpoint["optimizer_history"][-1:],
        "extra_state": {},
    }
    torch.save(portable, out / MODEL_FILE)
