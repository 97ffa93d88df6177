import shutil

import pytest
import torch
from commands import PLUGIN, generate, refusal, run, train
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from networks import dictionary
from sacrebleu import corpus_bleu

from cmlm_plugin.models.config import stack_settings
from cmlm_plugin.modules.hardware import has_native_bf16


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("cmlm_tiny", (3, 128, 512, 4, True)),
        ("cmlm_small", (6, 256, 1024, 4, True)),
        ("cmlm_base", (6, 512, 2048, 8, True)),
        ("cmlm_big", (6, 1024, 4096, 16, True)),
        ("cmlm_paper", (6, 512, 2048, 8, False)),
        ("cmlm_paper --paper-network --encoder-embed-dim 64", (6, 64, 2048, 8, False)),
    ],
)
def test_architectures(arch, expected):
    flags = f"data --task cmlm --arch {arch} --encoder-lang a --decoder-lang b".split()
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    for side in ("encoder", "decoder"):
        found = stack_settings(convert_namespace_to_omegaconf(args).model, side, dictionary())
        assert (found.layers, found.width, found.ffn_width, found.heads, found.rotary) == expected


def test_validation_bleu_is_true_bleu_and_picks_the_best_checkpoint(raw, data, model, tmp_path):
    result = train(
        *(data, tmp_path, "--finetune-from-model", model / "model.pt"),
        "--max-update 6 --save-interval-updates 2 --lr 0.3 --warmup-updates 30 --decay-fraction 0",
        "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric",
        ["--eval-bleu-args", '{"beam": 2, "iter_decode_max_iter": 3}'],
    )
    rounds = result.logged("valid")
    assert {"valid_token_loss", "valid_length_loss", "valid_length_accuracy"} <= rounds[0].keys()
    scores = [float(one["valid_bleu"]) for one in rounds]
    assert scores[0] > scores[1] > scores[2]  # the rate is far too high

    # Any torch can open it: it names no class, not even one that the import hook allows.
    assert b"numpy" not in (tmp_path / "checkpoint_best.pt").read_bytes()
    best = torch.load(tmp_path / "checkpoint_best.pt", weights_only=True)
    assert best["optimizer_history"][-1]["num_updates"] == 2
    run("cmlm average", tmp_path, "--best 1 --out", tmp_path / "best")
    flags = "--gen-subset valid --beam 2 --iter-decode-max-iter 3 --post-process sentencepiece"
    translations = generate(data, tmp_path / "best", flags).best("D")
    references = (raw / "valid.en").read_text().splitlines()
    assert scores[0] == pytest.approx(corpus_bleu(translations, [references]).score, abs=0.01)


def test_the_paper_network_trains_with_stock_adam_and_a_moving_average(data, tmp_path):
    flags = "--arch cmlm_paper --optimizer adam --lr 3e-3 --max-update 20 --log-interval 10"
    first, second = train(data, tmp_path, flags, "--store-ema").logged("train_inner")
    assert float(second["token_loss"]) < float(first["token_loss"]) - 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task translation", "needs --task cmlm"),
        ("--criterion cross_entropy", "needs --criterion cmlm_loss"),
        ("--arch transformer", "needs --arch cmlm_tiny"),
        ("--eval-bleu --best-checkpoint-metric bleu", "--maximize-best-checkpoint-metric"),
        ('--eval-bleu --eval-bleu-args {"bean":2}', "unknown key bean"),
        ("--encoder-attention-heads 3", "multiple of 6"),
        ("--dropout 1", "--dropout must be"),
        ("--cuda-graphs", "needs a CUDA device"),
        ("--decode-precision int8", "is for decoding"),
        ("--num-shards 2", "only in fairseq-generate"),
        ("--task translation --arch transformer", "cmlm_loss needs --task cmlm"),
        ("--restore-file checkpoint_lats.pt", "checkpoint_lats.pt is not a file"),
        ("--distributed-world-size 2", "with torchrun"),
        ("--continue-once typo.pt", "typo.pt is not a file"),
        ("--iter-decode-threshold 0.5", "needs --task cmlm --eval-bleu"),
        ("-s fr", "no dict.fr.txt"),
    ],
)
def test_bad_flags_stop_before_training(data, tmp_path, flags, message):
    assert message in train(data, tmp_path, "--max-update 1", flags, using=refusal)


def test_validate_reports_what_training_did(data, model):
    checkpoint = model.parent / "checkpoints" / "checkpoint_last.pt"
    flags = "--task cmlm --batch-size 7 --log-format json --path"
    (*_, stats) = run("fairseq-validate", data, PLUGIN, flags, checkpoint).logged("valid")
    expected = torch.load(checkpoint)["extra_state"]["val_loss"]
    assert float(stats["valid_loss"]) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("task", ["cmlm", "mass"])
def test_validation_data_is_needed_only_for_validation(data, tmp_path, task):
    folder = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("valid.*"))
    assert "no valid data" in train(folder, tmp_path, "--max-update 1", task=task, using=refusal)
    train(folder, tmp_path, "--max-update 1 --disable-validation", task=task)
    assert (tmp_path / "checkpoint_last.pt").exists()


def test_bf16_training_follows_fp32_training(data, tmp_path):
    flags = "--max-update 20 --log-interval 20 --no-save"
    if not has_native_bf16(torch.device("cpu")):
        assert "has no bf16" in train(data, tmp_path, flags, "--autocast-bf16", using=refusal)
        return
    full, half = (
        float(train(data, tmp_path, flags, more).logged("train_inner")[0]["gnorm"])
        for more in ("", "--autocast-bf16")
    )
    assert half == pytest.approx(full, rel=0.1)
