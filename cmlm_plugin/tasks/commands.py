"""What fairseq's decoding commands offer no hook for. `cmlm_boot` calls this before their main."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import Any, cast

import torch
from fairseq.utils import split_paths

from cmlm_plugin.checkpoints.loading import load_checkpoint, read_checkpoint
from cmlm_plugin.data.text import read_blocks, read_lines
from cmlm_plugin.errors import LineError, UsageError
from cmlm_plugin.flags import flag_name
from cmlm_plugin.folders import MODEL_FILE

TASKS = ("cmlm", "mass")
TRAINING_ONLY = ("autocast_bf16", "cuda_graphs")
# fairseq-interactive accepts these and then does nothing with them.
GENERATE_ONLY = {
    "generation": [
        "print_step",
        "retain_iter_history",
        "prefix_size",
        "score_reference",
        "lm_path",
    ],
    "task": ["gold_length"],
    "common_eval": ["results_path", "quiet"],
}


def prepare(command: Any, cfg: Any) -> None:
    """`command` is the module of fairseq-generate, -interactive or -validate."""
    name, ours = command.__name__.rpartition(".")[2], cfg.task._name in TASKS
    if ours and not cfg.common_eval.path:
        raise UsageError(f"give --path, such as a model folder's {MODEL_FILE}.")
    for path in map(Path, split_paths(cfg.common_eval.path) if cfg.common_eval.path else []):
        _check_path(path, cfg.task._name, any_task=name == "validate")
    several = cfg.distributed_training.distributed_world_size > 1
    if ours and name == "validate" and several and not torch.cuda.is_available():
        raise UsageError("fairseq-validate needs a GPU for several processes. Run it as one.")
    if not ours or name == "validate":
        return
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as the input is
    for unapplied in filter(cfg.task.get, TRAINING_ONLY):
        raise UsageError(f"{flag_name(unapplied)} has no effect on decoding. Drop it.")
    flags = cfg.generation
    if flags.lm_path and name == "generate":
        read_checkpoint(Path(flags.lm_path))
    if flags.sampling and flags.nbest != flags.beam:
        raise UsageError("--sampling draws --beam samples. Give --nbest the same number.")
    if flags.replace_unk is not None:
        raise UsageError("--replace-unk needs alignments, which these models lack. Drop it.")
    if name == "interactive":
        _check_interactive(cfg)
        reader = InteractiveReader(command.make_batches)
        command.buffered_read, command.make_batches = reader.buffers, reader.batches
    elif not 0 <= cfg.dataset.shard_id < cfg.dataset.num_shards:
        raise UsageError("--shard-id must be at least 0 and below --num-shards.")


def _check_path(path: Path, task: str, *, any_task: bool) -> None:
    trained_by = task
    if task in TASKS:
        trained_by = load_checkpoint(path)["cfg"]["task"]["_name"]
    else:
        with suppress(UsageError):  # another kind of model is fairseq's business
            trained_by = load_checkpoint(path)["cfg"]["task"]["_name"]
    if trained_by != task and not any_task:
        raise UsageError(f"{path} needs --task {trained_by}, not {task}.")


def refuse_generate_only(given: Iterable[str]) -> None:
    for name in given:
        raise UsageError(f"{flag_name(name)} works only in fairseq-generate. Drop it.")


def _check_interactive(cfg: Any) -> None:
    given = [
        name for group, names in GENERATE_ONLY.items() for name in names if cfg[group].get(name)
    ]
    if cfg.dataset.num_shards != 1 or cfg.dataset.shard_id:
        given.append("num_shards")
    refuse_generate_only(given)
    if (cfg.dataset.batch_size or 0) > max(1, cfg.interactive.buffer_size):
        raise UsageError("--batch-size needs a --buffer-size that is at least as large.")


class InteractiveReader:
    """Reads lines as `cmlm translate` does, and answers those before a refused one."""

    def __init__(self, make_batches: Any) -> None:
        self.make_batches = make_batches
        self.refusal: UsageError | None = None

    def buffers(self, name: str, size: int) -> Iterator[list[str]]:
        buffer = []
        for line in self._lines(name):
            buffer.append(line.strip())
            if len(buffer) == size:
                yield buffer
                sys.stdout.flush()  # a program at the other end of a pipe is waiting
                buffer = []
                if self.refusal:
                    break
        if buffer:
            yield buffer
        if self.refusal:
            raise self.refusal

    def _lines(self, name: str) -> Iterator[str]:
        try:
            if name != "-":
                yield from read_lines(Path(name))
                return
            for lines in read_blocks(cast(BufferedIOBase, sys.stdin.buffer), "standard input"):
                yield from lines
        except (UsageError, OSError) as error:
            self.refusal = UsageError(error)

    def batches(self, lines: list[str], cfg: Any, task: Any, *rest: Any) -> list[Any]:
        task.max_source_tokens = min(task.max_source_tokens, cfg.dataset.max_tokens or sys.maxsize)
        lines_before = task.lines_read
        try:
            return list(self.make_batches([*lines], cfg, task, *rest))
        except LineError as error:
            self.refusal = error
            earlier = lines[: error.number - 1 - lines_before]
            return list(self.make_batches(earlier, cfg, task, *rest)) if earlier else []
