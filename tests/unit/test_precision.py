import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from fairseq.data.data_utils import collate_tokens
from networks import EOS, MASK, PAD, WORDS, dictionary, network
from torch.nn import functional as F

from cmlm_plugin.decoding.generator import MaskPredictGenerator, MaskPredictOptions
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.int8 import Int8Product, Unscaled

pytestmark = pytest.mark.skipif(not hardware.HAS_ONEDNN, reason="needs oneDNN")


def test_an_int8_product_of_numbers_that_it_can_hold_is_exact():
    weight, bias = torch.tensor([[2.0, -2, 0], [0, 0, 0], [5, 5, 5]]), torch.tensor([1.0, 2, 3])
    x = torch.tensor([[-1.0, 254, 9], [0.002, 0.512, 0.004], [7, 7, 7]])
    expected = torch.tensor([[-509, 2, 1313], [-0.02, 2, 5.59], [1, 2, 108]])
    torch.testing.assert_close(Int8Product(weight, bias)(x), expected, atol=1e-4, rtol=1e-5)


def test_int8_products_do_not_overflow_without_vnni():
    check = """
import torch
from cmlm_plugin.modules.int8 import Int8Product, largest_exact_weight
x = torch.ones(8, 512); x[:, 0] = 0
print(largest_exact_weight(), round(Int8Product(torch.ones(64, 512), None)(x).min().item()))
"""
    env = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", check], env=env).split() == [
        b"63",
        b"511",
    ]


def unscaled(values):
    count, width = values.shape
    zeros = np.zeros(width, np.float32)
    return Unscaled(values.clone(), np.tile(np.float32([0, 1]), (count, 1)), zeros, zeros)


@pytest.mark.parametrize("activation", [F.gelu, F.relu])
def test_a_fused_activation_is_within_half_a_level(activation):
    x = torch.linspace(-9, 5, 1000).unsqueeze(0)
    result = unscaled(x).activated(gelu=activation is F.gelu)
    (low, step), expected = result.ranges[0], activation(x[0]).numpy()
    assert step < 5.2 / 255
    assert np.abs(low + step * result.levels[0] - expected).max() < step / 2 + 3e-4


def test_the_fused_choice_of_words_equals_the_plain_one():
    logits, banned = 5 * torch.randn(200, 70).round(), torch.tensor([0, 1, 2, 69])
    assert torch.isin(logits.argmax(dim=1), banned).any()
    found = unscaled(logits).choose(banned, 2)
    log_probs = logits.log_softmax(dim=1)
    scores, words = log_probs.index_fill(1, banned, -torch.inf).max(dim=1)
    torch.testing.assert_close(found, (words, scores, log_probs[:, 2]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("mode", [{}, {"paper_network": True}, {"activation_fn": "relu"}])
def test_the_int8_network_is_close_to_the_fp32_one(mode):
    model = network(**mode).float()
    inputs = torch.tensor([[5, 6, 7, 8, EOS]]), None, torch.tensor([[MASK, 9, MASK]])
    with torch.no_grad():
        full = model(*inputs).logits
        model.freeze("int8")
        error = (model(*inputs).logits - full).norm() / full.norm()
    assert 1e-4 < error < 0.03


@pytest.mark.parametrize("threads", [1, 3])
def test_int8_scores_do_not_depend_on_batch_mates_to_the_last_bit(threads):
    model, rng = network(encoder_embed_dim=48, encoder_attention_heads=3).float(), random.Random(0)
    model.freeze("int8")
    options = MaskPredictOptions(passes=Passes(4), candidates=3, nbest=3)
    generator = MaskPredictGenerator([model], dictionary(), options)
    sources = [torch.tensor([*rng.choices(WORDS, k=rng.randint(1, 15)), EOS]) for _ in range(60)]

    def decode(batch):
        sample = {"net_input": {"src_tokens": collate_tokens(batch, PAD, left_pad=True)}}
        return [
            [(one["tokens"].tolist(), one["positional_scores"].tolist()) for one in hypotheses]
            for hypotheses in generator.generate([model], sample)
        ]

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert decode(sources) == [decode([source])[0] for source in sources]
    finally:
        torch.set_num_threads(before)
