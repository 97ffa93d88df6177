"""Choosing checkpoints of a run, and averaging their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cmlm_plugin.checkpoints.loading import load_checkpoint
from cmlm_plugin.errors import UsageError


@dataclass(frozen=True)
class Saved:
    path: Path
    updates: int
    metric: str
    score: float | None
    maximise: bool


def list_checkpoints(folder: Path) -> list[Saved]:
    """The run's checkpoints, oldest first. One that has several names counts once."""
    by_updates = {}
    for path in sorted(folder.glob("checkpoint*.pt"), reverse=True):
        checkpoint = load_checkpoint(path)
        updates = checkpoint["optimizer_history"][-1]["num_updates"]
        ranking = checkpoint["cfg"]["checkpoint"]
        by_updates[updates] = Saved(
            path,
            updates,
            ranking["best_checkpoint_metric"],
            checkpoint["extra_state"].get("val_loss"),
            ranking["maximize_best_checkpoint_metric"],
        )
    if not by_updates:
        raise UsageError(f"{folder} holds no checkpoint*.pt. Give fairseq-train's --save-dir.")
    return [by_updates[updates] for updates in sorted(by_updates)]


def choose_last(saved: list[Saved], count: int) -> list[Saved]:
    _require_enough(saved, count, "checkpoints")
    return saved[-count:]


def choose_best(saved: list[Saved], count: int) -> list[Saved]:
    """By the run's own --best-checkpoint-metric. Of equal scores, the later one wins."""
    scores = {one: one.score for one in saved if one.score is not None}
    _require_enough(list(scores), count, "checkpoints with a validation score")
    if len({(one.metric, one.maximise) for one in scores}) > 1:
        raise UsageError("the checkpoints were scored by different metrics. Use --last.")
    return sorted(scores, key=lambda one: scores[one] if one.maximise else -scores[one])[-count:]


def _require_enough(saved: list[Saved], count: int, what: str) -> None:
    if len(saved) < count:
        raise UsageError(
            f"{count} {what} were asked for, but there are {len(saved)}. Ask for fewer."
        )


def average_weights(paths: Sequence[Path]) -> dict[str, Tensor]:
    """The mean of each weight in fp32. Tied weights stay tied, so they are stored once."""
    runs = [load_checkpoint(path)["model"] for path in paths]
    first = runs[0]
    for path, weights in zip(paths, runs, strict=True):
        if not _same_model(first, weights):
            raise UsageError(f"{paths[0]} and {path} come from different models or dictionaries.")

    means: dict[int, Tensor] = {}
    for key, tensor in first.items():
        if tensor.is_floating_point() and tensor.data_ptr() not in means:
            total = torch.zeros_like(tensor, dtype=torch.float64)
            for weights in runs:
                total += weights[key]
            means[tensor.data_ptr()] = (total / len(runs)).float()
    return {key: means.get(tensor.data_ptr(), tensor) for key, tensor in first.items()}


def _same_model(first: dict[str, Tensor], other: dict[str, Tensor]) -> bool:
    return first.keys() == other.keys() and all(
        tensor.shape == other[key].shape
        and (tensor.is_floating_point() or tensor.equal(other[key]))
        for key, tensor in first.items()
    )
