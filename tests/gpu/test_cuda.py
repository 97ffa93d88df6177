"""Skipped without a CUDA device."""

import shutil

import pytest
import torch
from commands import generate, interactive, refusal, run, train

from cmlm_plugin.translator import Translator

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
ONE_GPU = "--distributed-world-size 1"


@pytest.mark.parametrize(
    ("kind", "flags", "least"),
    [
        ("model", "", 60),
        ("model", "--iter-decode-threshold 0.7 --iter-decode-prune 0.1 --max-len-b 12", 60),
        ("model", "--fp16", 57),
        ("model", "--decode-precision bf16", 52),
        ("student", "", 60),
        ("student", "--fp16", 57),
        ("causal_model", "", 60),
        ("causal_model", "--fp16", 57),
    ],
)
def test_the_gpu_agrees_with_the_cpu(request, data, sources, kind, flags, least):
    model = request.getfixturevalue(kind)
    pieces = "--post-process sentencepiece"
    expected = generate(data, model, flags if least == 60 else "", pieces, "--cpu").best("D")
    batched, line_by_line = (
        generate(data, model, flags, pieces),
        interactive(model, flags, stdin=sources),
    )
    for found in (batched.best("D"), line_by_line.best("D")):
        assert sum(a == b for a, b in zip(found, expected, strict=True)) >= least


def test_graphs_replay_what_was_recorded(model, sources):
    """Recording fails if any step makes the host wait."""
    translator, lines = Translator(model, device="cuda"), sources.splitlines()
    expected = Translator(model, device="cpu").translate(lines)
    assert [translator.translate(line) for line in lines] == expected
    assert 2 <= len(translator.decoder({}).generator.replayer.recordings) <= 8


def test_int8_is_refused(model):
    assert "runs on a CPU" in refusal("cmlm translate --decode-precision int8", model)


@pytest.mark.parametrize("task", ["cmlm", "mass"])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--cuda-graphs",
        "--autocast-bf16",
        "--autocast-bf16 --cuda-graphs",
        "--fp16 --fp16-no-flatten-grads --fp16-init-scale 1",
    ],
)
def test_training_follows_the_cpus(data, tmp_path, task, flags):
    common = "--max-update 60 --update-freq 2 --lr 2e-3 --no-save"
    on_cpu, on_gpu = (
        float(
            train(data, tmp_path, common, task=task, device=one).logged("valid")[-1]["valid_loss"]
        )
        for one in ("--cpu", f"{ONE_GPU} {flags}")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.02)


@pytest.mark.parametrize("flags", ["", "--cuda-graphs"])
def test_a_resumed_run_follows_an_unbroken_one(data, tmp_path, flags):
    flags += " --dropout 0.1 --max-update 40 --save-interval-updates 30 --eval-bleu"
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    train(data, whole, flags, device=ONE_GPU)
    resumed.mkdir()
    shutil.copyfile(whole / "checkpoint_1_30.pt", resumed / "checkpoint_last.pt")
    train(data, resumed, flags, device=ONE_GPU)
    weights = (torch.load(one / "checkpoint_last.pt")["model"] for one in (whole, resumed))
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)
    run("cmlm average", resumed, "--last 1 --out", tmp_path / "model")
    assert run("cmlm translate --cpu", tmp_path / "model", stdin="Der Hund.\n").out.strip()
