"""Runs that are interrupted, and checkpoints that are damaged."""

import contextlib
import functools
import os
import random
import shutil
import time
from pathlib import Path

import pytest
import torch
from commands import PLUGIN, attempt, refusal, train

FLAGS = "--dropout 0.1 --max-tokens 400 --save-interval-updates 1"


def weights(folder):
    return torch.load(folder / "checkpoint_last.pt")["model"]


@pytest.mark.parametrize("task", ["cmlm", "mass"])
def test_a_run_resumed_within_an_epoch_equals_an_unbroken_one_with_any_workers(
    small, tmp_path, task
):
    whole = tmp_path / "whole"
    train(small, whole, FLAGS, "--max-update 14", task=task)
    for workers in (0, 2):
        resumed = tmp_path / str(workers)
        resumed.mkdir()
        shutil.copyfile(min(whole.glob("checkpoint_2_*.pt")), resumed / "checkpoint_last.pt")
        train(small, resumed, FLAGS, f"--max-update 14 --num-workers {workers}", task=task)
        torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)


def test_twenty_kills_change_nothing(small, tmp_path):
    flags = f"{FLAGS} --max-update 60 --keep-interval-updates 2 --keep-last-epochs 2"
    whole, killed, rng, in_saves = tmp_path / "whole", tmp_path / "killed", random.Random(0), []
    train(small, whole, flags)

    def kill(process):
        """After a random number of files has begun to be written: at once, or a little later."""
        started, seen = time.time_ns(), set()
        count, delay = rng.randint(1, 4), rng.choice([0, rng.uniform(0, 0.05)])
        while len(seen) < count and process.is_alive():
            for path in killed.glob("*.tmp"):
                with contextlib.suppress(FileNotFoundError):
                    if path.stat().st_mtime_ns > started:
                        seen.add(path)
        time.sleep(delay)
        process.kill()
        process.join()
        in_saves.append(any(path.stat().st_mtime_ns > started for path in killed.glob("*.tmp")))

    for _ in range(20):
        result = train(small, killed, flags, using=functools.partial(attempt, meanwhile=kill))
        assert result.status in (-9, 0), result.err
    assert any(in_saves)
    train(small, killed, flags)
    torch.testing.assert_close(weights(killed), weights(whole), atol=0, rtol=0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("failing", ["checkpoint_1_2.pt", "checkpoint_last.pt"])
def test_a_full_disk_keeps_the_last_checkpoint(small, tmp_path, failing):
    train(small, tmp_path, FLAGS, "--max-update 1")
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    (tmp_path / f"{failing}.tmp").symlink_to("/dev/full")
    assert "No space left" in train(small, tmp_path, FLAGS, "--max-update 3", using=refusal)
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == before
    train(small, tmp_path, FLAGS, "--max-update 3")


def test_a_finished_run_makes_no_further_update(small, tmp_path):
    train(small, tmp_path, "--max-update 2")
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    assert "has reached --max-update" in train(small, tmp_path, "--max-update 2").out
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == before


def test_a_checkpoint_without_an_optimizer_does_not_restart_silently(small, tmp_path):
    train(small, tmp_path, "--max-update 1 --no-save-optimizer-state")
    assert "no optimizer state" in train(small, tmp_path, "--max-update 2", using=refusal)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("command", ["generate", "interactive", "validate", "train"])
def test_every_command_refuses_a_damaged_checkpoint_and_runs_nothing_in_it(
    data, model, tmp_path, command
):
    cut, trapped = tmp_path / "cut.pt", tmp_path / "trapped.pt"
    cut.write_bytes((model / "model.pt").read_bytes()[:-1000])
    torch.save(torch.load(model / "model.pt") | {"args": Trap(tmp_path / "ran")}, trapped)
    for path, message in [(cut, "cut short"), (trapped, "more than tensors"), (model, "model.pt")]:
        if command == "train":
            found = train(data, tmp_path, "--max-update 1 --restore-file", path, using=refusal)
        else:
            found = refusal(f"fairseq-{command}", data, PLUGIN, "--task cmlm --path", path)
        assert str(path) in found
        assert message in found
    assert not (tmp_path / "ran").exists()
