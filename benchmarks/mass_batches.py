"""The cost of MASS's data: time beside a training step, and memory beside the corpus's size."""

import argparse
import tempfile
import time
import tracemalloc
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import optim, options, tasks
from fairseq.data.indexed_dataset import make_builder
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import cmlm_plugin  # noqa: F401  (it registers the task and the architectures)

FLAGS = """--task mass --mass-parallel --criterion cmlm_loss --arch cmlm_tiny --share-all-embeddings
    --dropout 0 --optimizer muon --lr 1e-3"""
STEPS = 40


def set_up(folder: Path) -> tuple[Any, Any, Any]:
    args = options.parse_args_and_arch(options.get_training_parser(), [str(folder), *FLAGS.split()])
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    return cfg, task, task.build_model(cfg.model)


def batches(task: Any) -> Any:
    task.load_dataset("train")
    return task.get_batch_iterator(task.dataset("train"), max_tokens=2048).next_epoch_itr()


def report_time(folder: Path) -> None:
    cfg, task, model = set_up(folder)
    criterion = task.build_criterion(cfg.criterion)
    optimizer = optim.build_optimizer(cfg.optimizer, model.parameters())
    start = time.perf_counter()
    epoch = list(batches(task))
    building = (time.perf_counter() - start) / len(epoch)
    steps = []
    for batch in islice(epoch, STEPS):
        start = time.perf_counter()
        task.train_step(batch, model, criterion, optimizer, 0)
        optimizer.step()
        optimizer.zero_grad()
        steps.append(time.perf_counter() - start)
    step = np.median(steps)
    print(f"batch {1000 * building:.2f} ms, step {1000 * step:.0f} ms: {building / step:.1%}")


def report_memory(folder: Path, copies: int) -> None:
    """Allocated memory. The text is mapped, so the kernel may drop its pages at any time."""
    with tempfile.TemporaryDirectory() as name:
        larger = Path(name)
        for dictionary in folder.glob("dict.*.txt"):
            (larger / dictionary.name).write_bytes(dictionary.read_bytes())
            prefix = "train." + dictionary.name.split(".")[1]
            words = dictionary.read_bytes().count(b"\n")
            builder = make_builder(str(larger / f"{prefix}.bin"), "mmap", vocab_size=words)
            for _ in range(copies):
                builder.merge_file_(str(folder / prefix))
            builder.finalize(str(larger / f"{prefix}.idx"))
        _, task, _ = set_up(larger)
        tracemalloc.start()
        epoch = batches(task)
        next(epoch)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        lines = len(task.dataset("train"))
        print(f"{lines:,} lines: {held / lines:.0f} bytes a line held, {peak / lines:.0f} at peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder from cmlm prepare --mono")
    data = parser.parse_args().data
    report_time(data)
    for times in (1, 10):
        report_memory(data, times)
