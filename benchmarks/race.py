"""Timing systems in turn, each in a process of its own, so that its memory can be read."""

import itertools
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from systems import ENGINES, Sentences, System

WARM_UP_SECONDS = {"cpu": 0.7, "cuda": 1.5}
REST_SECONDS = 0.05  # until the last system's threads stop spinning
STATUS, RESET_PEAK = Path("/proc/self/status"), Path("/proc/self/clear_refs")


@dataclass(frozen=True)
class Batch:
    sources: Sentences
    forced_length: int | None = None


@dataclass(frozen=True)
class Result:
    ms: float  # a sentence; the median round's
    rounds: list[float]
    peak_mb: int  # the process's on a CPU, and the allocator's on a GPU
    outputs: Sentences


_engine: Any = None


def _load(system: System, data: Path, device: str) -> None:
    global _engine
    _engine = ENGINES[system.engine](system, data, device)


def _translate(batch: Batch) -> Sentences:
    if batch.forced_length:
        _engine.force_length(batch.forced_length)
    return _engine.translate(batch.sources)


def _warm_up(batches: list[Batch], device: str) -> None:
    _translate(batches[0])
    end = time.perf_counter() + WARM_UP_SECONDS[device]
    for batch in itertools.cycle(batches):
        if time.perf_counter() > end:
            return
        _translate(batch)


def _time(batches: list[Batch], device: str) -> tuple[float, int, Sentences]:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        RESET_PEAK.write_text("5")
    start = time.perf_counter()
    outputs = [output for batch in batches for output in _translate(batch)]
    ms = 1000 * (time.perf_counter() - start) / len(outputs)
    if device == "cuda":
        return ms, torch.cuda.max_memory_allocated() >> 20, outputs
    return ms, int(re.findall(r"VmHWM:\s*(\d+)", STATUS.read_text())[0]) >> 10, outputs


def race(
    systems: list[System], workloads: dict[int, list[Batch]], data: Path, device: str, rounds: int
) -> dict[str, dict[int, Result]]:
    """Results by system name and batch size. Of systems with one name, the fastest counts."""
    results: dict[str, dict[int, Result]] = {system.name: {} for system in systems}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in systems]
        loads = zip(workers, systems, strict=True)
        for loaded in [worker.submit(_load, system, data, device) for worker, system in loads]:
            loaded.result()
        for size, batches in workloads.items():
            for worker in workers:
                worker.submit(_warm_up, batches, device).result()
            runs: list[list[Any]] = [[] for _ in systems]
            for number in range(rounds):
                print(f"batch {size}, round {number + 1} of {rounds}", file=sys.stderr)
                for worker, own in zip(workers, runs, strict=True):
                    time.sleep(REST_SECONDS)
                    own.append(worker.submit(_time, batches, device).result())
            for system, own in zip(systems, runs, strict=True):
                times, peaks, outputs = zip(*own, strict=True)
                result = Result(statistics.median(times), [*times], max(peaks), outputs[-1])
                rival = results[system.name].get(size, result)
                results[system.name][size] = min(result, rival, key=lambda one: one.ms)
    return results
