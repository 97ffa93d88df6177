"""Two CPU processes on the loopback interface, and fairseq-hydra-train."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import OBJECTIVE, PLUGIN, TRAINING, run

BLEU = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1, "max_len_b": 10}']


def two_ranks(script, *arguments):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    launch = (
        f"--nproc-per-node 2 --master-addr 127.0.0.1 --local-addr 127.0.0.1 --master-port {port}"
    )
    command = [Path(sys.executable).with_name("torchrun"), *launch.split()]
    command += [script, *arguments, "--distributed-backend", "gloo"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def torchrun(data, save_dir, *flags):
    script = Path(__file__).parents[1] / "observed_training.py"
    done = two_ranks(script, data, *TRAINING.split(), "--save-dir", save_dir, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr, [torch.load(save_dir / f"rank{rank}") for rank in (0, 1)]


@pytest.mark.parametrize(
    "flags",
    [
        ["--task", "cmlm", *BLEU],
        ["--task", "cmlm", *OBJECTIVE.split()],
        ["--task", "mass", "--mass-parallel"],
    ],
)
def test_two_ranks_train_validate_save_and_resume(small, tmp_path, flags):
    """torch's DistributedDataParallel, the default, fails on a parameter that gets no gradient."""
    flags = [*flags, "--max-tokens", "300", "--max-update", "7", "--save-interval-updates", "1"]
    log, (first, second) = torchrun(small, tmp_path, *flags)
    assert "Warning" not in log
    assert ('"valid_bleu"' in log) == ("--eval-bleu" in flags)
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert not any(masks in second["masks"] for masks in first["masks"])

    min(tmp_path.glob("checkpoint_2_*.pt")).replace(tmp_path / "checkpoint_last.pt")
    _, resumed = torchrun(small, tmp_path, *flags)
    for rank in resumed:
        assert len(rank["masks"]) < rank["updates"] == 7
        torch.testing.assert_close(rank["weights"], first["weights"], atol=0, rtol=0)


def test_a_finished_run_ends_cleanly_and_validating_it_on_two_cpus_is_refused(small, tmp_path):
    flags = ["--task", "cmlm", "--max-update", "1"]
    torchrun(small, tmp_path, *flags)
    assert "has reached --max-update" in torchrun(small, tmp_path, *flags)[0]
    if not torch.cuda.is_available():
        script = Path(sys.executable).with_name("fairseq-validate")
        flags = [*PLUGIN.split(), "--task", "cmlm", "--path", tmp_path / "checkpoint_last.pt"]
        assert "Run it as one" in two_ranks(script, small, *flags).stderr


def test_hydra_builds_a_named_architectures_sizes(small, tmp_path):
    config = {
        "common": {"user_dir": "cmlm_plugin", "cpu": True},
        "task": {"_name": "cmlm", "data": str(small)},
        "model": {"_name": "cmlm_tiny", "share_all_embeddings": True},
        "criterion": {"_name": "cmlm_loss"},
        "optimizer": {"_name": "muon"},
        "lr_scheduler": {"_name": "trapezoid"},
        "optimization": {"lr": [0.005], "max_update": 1},
        "dataset": {"max_tokens": 300, "num_workers": 0},
        "checkpoint": {"save_dir": str(tmp_path)},
    }
    (tmp_path / "tiny.yaml").write_text(json.dumps(config))
    run("fairseq-hydra-train --config-name tiny --config-dir", tmp_path)
    weights = torch.load(tmp_path / "checkpoint_last.pt")["model"]
    assert weights["decoder.layers.2.feed_forward.block.widen.weight"].shape == (512, 128)
    assert not any(".layers.3." in name for name in weights)
    run("cmlm average", tmp_path, "--last 1 --out", tmp_path / "model")
