"""Small random networks for the unit tests."""

from types import SimpleNamespace

import torch
from fairseq.data import Dictionary

from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.models.config import ModelConfig

PAD, EOS = 1, 2
WORDS = range(4, 21)
FILLERS = [21, 22, 23]
MASK = 24


def dictionary():
    made = Dictionary()
    for word in WORDS:
        made.add_symbol(f"w{word}")
    made.pad_to_multiple_(8)
    return made


def network(**changes):
    """In double precision and with large weights, so that rounding decides no choice of word."""
    settings = {
        "encoder_layers": 2,
        "decoder_layers": 2,
        "encoder_embed_dim": 16,
        "encoder_ffn_embed_dim": 24,
        "encoder_attention_heads": 2,
        "max_source_positions": 16,
        "max_target_positions": 14,
        "encoder_lang": "de",
        "decoder_lang": "en",
        "trained_by": "cmlm",
    }
    task = SimpleNamespace(
        source_dictionary=dictionary(), target_dictionary=dictionary(), dictionary_paths=dict
    )
    model = CMLMModel(ModelConfig(**settings | changes), task).double().eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.add_((1 if "embed" in name else 0.2) * torch.randn_like(weight))
    return model


def predict(model, source, inputs, **more):
    source, inputs = torch.as_tensor(source), torch.as_tensor(inputs)
    return model(source, source.ne(PAD).sum(dim=1), inputs, **more)
