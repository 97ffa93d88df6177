"""A checkpoint in the 2019 format, against torch's own Transformer layers with its weights."""

import os
from argparse import Namespace

import fairseq.meters
import pytest
import torch
from commands import PLUGIN, refusal, run
from torch import nn

import cmlm_plugin
from cmlm_plugin.modules import hardware

WORDS, WIDTH, POSITIONS = (
    [f"w{index}@@" if index % 2 else f"w{index}" for index in range(11)],
    16,
    12,
)
THEIR_MASK, THEIR_EOS = 4, 2


class AverageMeter:
    __module__ = "fairseq.meters"


def their_weights(encoder, decoder, tables):
    weights = {f"{side}.version": torch.ones(1) for side in ("encoder", "decoder")} | tables
    norms = {
        "encoder": ["layer_norms.0", "layer_norms.1"],
        "decoder": ["self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"],
    }
    for side, layer in {"encoder": encoder, "decoder": decoder}.items():
        for name, weight in layer.state_dict().items():
            name = name.replace("linear", "fc").replace("multihead_attn", "encoder_attn")
            if name.startswith("norm"):
                name = norms[side][int(name[4]) - 1] + (".gamma" if "weight" in name else ".beta")
            weights[f"{side}.layers.0.{name}"] = weight
    return weights


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The checkpoint's path, and a function from their ids to their logits."""
    layers = [
        kind(WIDTH, 2, 24, 0.0, "gelu", 1e-12, batch_first=True).requires_grad_(False)
        for kind in (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
    ]
    for weight in (*layers[0].parameters(), *layers[1].parameters()):
        weight += 0.2 * torch.randn_like(weight)
    words, lengths = torch.randn(5 + len(WORDS), WIDTH), torch.randn(POSITIONS, WIDTH)
    places = torch.randn(2, POSITIONS + 2, WIDTH)
    tables = {"encoder.embed_lengths.weight": lengths}
    args = Namespace(
        source_lang="de",
        target_lang="en",
        share_all_embeddings=True,
        share_decoder_input_output_embed=True,
    )
    for side, own_places, language in zip(
        ("encoder", "decoder"), places, ("de", "en"), strict=True
    ):
        tables |= {
            f"{side}.embed_tokens.weight": words,
            f"{side}.embed_positions.weight": own_places,
        }
        for name, size in {
            "layers": 1,
            "embed_dim": WIDTH,
            "ffn_embed_dim": 24,
            "attention_heads": 2,
        }.items():
            setattr(args, f"{side}_{name}", size)
        (tmp_path / f"dict.{language}.txt").write_text("".join(f"{word} 1\n" for word in WORDS))
    monkeypatch.setattr(fairseq.meters, "AverageMeter", AverageMeter)
    checkpoint = {
        "args": args,
        "model": their_weights(*layers, tables),
        "extra_state": AverageMeter(),
    }
    torch.save(checkpoint, tmp_path / "best.pt", _use_new_zipfile_serialization=False)

    def logits(source, target):
        states = layers[0](torch.cat([lengths[:1], words[source] + places[0, 2 : 2 + len(source)]]))
        return layers[1](words[target] + places[1, 2 : 2 + len(target)], states[1:]) @ words.T

    return tmp_path / "best.pt", logits


def test_an_imported_model_computes_their_function_decodes_and_fine_tunes(released, tmp_path):
    path, their_logits = released
    out = tmp_path / "model"
    flags = run("cmlm import", path, "--out", out).out
    translator = cmlm_plugin.load(out, device="cpu")
    mask = translator.model.decoder.settings.mask
    with torch.no_grad():
        ours = translator.model(
            torch.tensor([[4, 9, 2]]), None, torch.tensor([[mask, 6, mask]])
        ).logits
    theirs = their_logits([5, 10, THEIR_EOS], [THEIR_MASK, 7, THEIR_MASK])[[0, 2]]
    torch.testing.assert_close(ours, theirs[:, torch.arange(16) != THEIR_MASK], atol=1e-3, rtol=0)

    lines = [f"{a} {b}" for a in WORDS for b in WORDS]
    pieces = translator.translate(lines)
    assert any("@@ " in line for line in pieces)
    joined = run("cmlm translate --join-bpe --cpu", out, stdin="\n".join(lines)).out.splitlines()
    assert joined == [(line + " ").replace("@@ ", "").strip() for line in pieces]
    if hardware.HAS_ONEDNN:
        int8 = cmlm_plugin.load(out, device="cpu", decode_precision="int8").translate(lines)
        assert sum(a == b for a, b in zip(int8, pieces, strict=True)) > len(lines) / 2

    for language in ("de", "en"):
        (tmp_path / f"text.{language}").write_text("\n".join(lines) + "\n")
    given = ("--srcdict", out / "dict.de.txt", "--tgtdict", out / "dict.en.txt")
    run(
        "fairseq-preprocess -s de -t en --trainpref",
        tmp_path / "text",
        *given,
        "--destdir",
        tmp_path / "data",
    )
    log = run(
        *(
            "fairseq-train",
            tmp_path / "data",
            PLUGIN,
            flags,
            "--finetune-from-model",
            out / "model.pt",
        ),
        "--task cmlm --criterion cmlm_loss --optimizer adam --lr 1e-2",
        "--max-tokens 400 --max-update 9",
        "--disable-validation --no-save --num-workers 0 --log-format json",
    )
    assert "Loaded checkpoint" in log.out
    assert float(log.logged("train")[-1]["train_loss"]) < float(
        log.logged("train")[0]["train_loss"]
    )


def test_what_cannot_be_imported_is_refused(released, model, tmp_path):
    def refused(path):
        return refusal("cmlm import", path, "--out", tmp_path / "out")

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pt", _use_new_zipfile_serialization=False)
    assert "not loaded" in refused(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()
    assert "not a CMLM from the Mask-Predict authors" in refused(model / "model.pt")
    (tmp_path / "dict.de.txt").write_text("one 1\n")
    (tmp_path / "dict.en.txt").write_text("one 1\n")
    assert "dict.de.txt has another size" in refused(released[0])
    (tmp_path / "dict.en.txt").unlink()
    assert "put dict.en.txt beside" in refused(released[0])
