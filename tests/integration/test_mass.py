import re
import shutil

import pytest
import torch
from commands import PLUGIN, interactive, refusal, run, train


def weights(path):
    return torch.load(path)["model"]


@pytest.mark.parametrize(
    ("flags", "rows"),
    [("", (0, 1)), ("--left-to-right -s en -t de", (1, 0)), ("--encoder-lang en", (1, 1))],
)
def test_every_tensor_arrives_in_fine_tuning(data, pretrained, tmp_path, flags, rows):
    start = ["--finetune-from-model", pretrained / "model.pt"]
    train(data, tmp_path, start, "--max-update 1 --lr 0", flags)
    before, after = weights(pretrained / "model.pt"), weights(tmp_path / "checkpoint_last.pt")
    assert before.keys() == after.keys()
    for side, row in zip(("encoder", "decoder"), rows, strict=True):
        key = f"{side}.embed_languages.weight"
        assert after.pop(key).equal(before[key][row : row + 1])
    assert all(
        value.equal(before[key]) for key, value in after.items() if value.is_floating_point()
    )


def test_fine_tuning_refuses_another_size_or_dictionary(raw, data, pretrained, tmp_path):
    start = ["--finetune-from-model", pretrained / "model.pt", "--max-update", 1]
    message = train(data, tmp_path / "a", start, "--decoder-layers 1", using=refusal)
    assert "--decoder-layers 2, not 1" in message
    pairs, other = [raw / "test.de", raw / "test.en"], tmp_path / "other"
    run(
        "cmlm prepare -s de -t en --vocab-size 200 --train", pairs, "--valid", pairs, "--out", other
    )
    assert "dict.de.txt is not the dictionary" in train(other, tmp_path / "b", start, using=refusal)


def test_validate_reports_span_loss_and_accuracy(data, pretrained):
    flags = "--task mass --max-tokens 500 --log-format json --path"
    (*_, stats) = run("fairseq-validate", data, PLUGIN, flags, pretrained / "model.pt").logged(
        "valid"
    )
    assert float(stats["valid_nll_loss"]) < 4  # 9.2 bits by chance
    assert float(stats["valid_accuracy"]) > 30


def test_interactive_fills_a_span(pretrained):
    lines = "In <mask> <mask> <mask> <mask> sees the cat.\nThe dog\n"
    result = interactive(pretrained, stdin=lines, task="mass -s en")
    filled, untouched = result.best("D")
    assert re.fullmatch(r"In the (park|garden|morning|evening) \w+ \w+ sees the cat\.", filled)
    assert untouched == "The dog"
    assert result.best("S")[0].startswith("▁In <mask> <mask>")


def test_parallel_spans_with_pairs_documents_and_shards(data, tmp_path):
    shard = shutil.copytree(data, tmp_path / "shard")
    for path in shard.glob("valid.*"):
        path.replace(shard / path.name.replace("valid", "train"))
    first = shutil.copytree(shard, tmp_path / "first")
    for path in data.glob("valid.*"):
        shutil.copy(path, first)
    flags = "--mass-parallel --mass-pairs de-en --mass-documents --mass-block-size 16"
    checkpoints, folder = tmp_path / "checkpoints", tmp_path / "model"
    result = train(
        [f"{first}:{shard}"], checkpoints, flags, "--max-epoch 2 --max-update 99", task="mass"
    )
    assert f"{shard}/train.de-en: 60 de-en pairs" in result.out
    run("cmlm average", checkpoints, "--last 1 --out", folder)
    stdin = "<mask> Hund <mask> <mask>\n"
    filled = interactive(folder, "--iter-decode-max-iter 2", stdin=stdin, task="mass -s de").best(
        "H"
    )
    assert filled[0].split()[1] == "▁Hund"
    assert len(filled[0].split()) == 4
    assert "<" not in filled[0]


@pytest.mark.parametrize("naming", ["", "-s de"])
def test_text_from_stock_preprocess(raw, tmp_path, naming):
    suffix = "" if naming else ".de"
    splits = [[f"--{split}pref", raw / f"{split}{suffix}"] for split in ("train", "valid")]
    run("fairseq-preprocess --only-source", naming, *splits, "--destdir", tmp_path / "data")
    result = train(tmp_path / "data", tmp_path / "checkpoints", "--max-update 1", task="mass")
    assert "6,000 lines" in result.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mass-span-ratio 0.3 --mass-span-length 2", "not both"),
        ("--mass-parallel --left-to-right", "--mass-parallel does not work"),
        ("--mass-pairs de-fr", "--mass-pairs takes"),
        ("--langs de,fr", "dict.fr.txt"),
        ("--tokens-per-sample 65", "64 positions"),
        ("--arch cmlm_paper", "no language embeddings"),
    ],
)
def test_bad_flags(data, tmp_path, flags, message):
    assert message in train(data, tmp_path, "--max-update 1", flags, task="mass", using=refusal)


def test_a_pretrained_model_is_not_taken_for_a_translator(pretrained):
    assert "Fine-tune its model.pt" in refusal("cmlm translate", pretrained)
    assert "needs --task mass" in interactive(pretrained, stdin="", using=refusal)
    assert "with -s" in interactive(pretrained, stdin="", task="mass", using=refusal)


def test_a_run_is_not_resumed_as_another_kind_or_started_from_nothing(data, pretrained, tmp_path):
    folder = shutil.copytree(pretrained.parent / "checkpoints", tmp_path / "checkpoints")
    message = train(data, folder, "--max-update 999 --left-to-right", using=refusal)
    assert "a run of --task mass, and this is --task cmlm --left-to-right" in message
    for flag in ("--finetune-from-model", "--restore-file"):
        message = train(data, tmp_path / "new", "--max-update 1", flag, pretrained, using=refusal)
        assert "a folder's model.pt" in message
