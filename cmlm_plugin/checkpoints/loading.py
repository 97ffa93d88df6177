"""Opening a checkpoint without running anything in it."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from cmlm_plugin.errors import UsageError
from cmlm_plugin.models.stamp import check_format

Checkpoint = dict[str, Any]


def read_checkpoint(path: Path) -> Checkpoint:
    """The tensors are memory-mapped, so those that are never used cost nothing."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a checkpoint in it, such as its model.pt.")
    try:
        mapped = zipfile.is_zipfile(path)  # a teacher may be older than that format
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except pickle.UnpicklingError:
        problem = "holds more than tensors and settings" if mapped else "is no plain checkpoint"
        raise UsageError(f"{path} {problem}, so it is not loaded.") from None
    except (RuntimeError, OSError, EOFError, LookupError, ValueError):
        raise UsageError(f"{path} is not a checkpoint, or is cut short.") from None
    if not (isinstance(checkpoint, dict) and "model" in checkpoint):
        raise UsageError(f"{path} is not a fairseq checkpoint.")
    return checkpoint


def load_checkpoint(path: Path) -> Checkpoint:
    """One of ours, in a format that this release reads."""
    checkpoint = read_checkpoint(path)
    try:
        check_format(checkpoint["model"])
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return checkpoint
