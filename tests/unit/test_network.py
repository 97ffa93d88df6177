import math

import pytest
import torch
from networks import EOS, MASK, PAD, dictionary, network, predict
from torch import nn
from torch.nn import functional as F

from cmlm_plugin.decoding.left_to_right import as_stock_model
from cmlm_plugin.modules import hardware
from cmlm_plugin.modules.attention import SelfAttention, Tokens, rotations
from cmlm_plugin.modules.encoder import Encoding
from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.length import LengthHead
from cmlm_plugin.modules.length_cues import copy_source
from cmlm_plugin.modules.linear import project

SOURCE = [[5, 6, 7, 8, EOS]]


def as_torch_layer(layer, kind):
    """torch's own post-norm layer with our layer's weights."""
    stock = kind(16, 2, 24, 0.0, "gelu", 1e-12, batch_first=True, dtype=torch.float64)
    attention, feed_forward = layer.self_attention.block, layer.feed_forward.block
    stock.self_attn.in_proj_weight = attention.query_key_value.weight
    stock.self_attn.in_proj_bias = attention.query_key_value.bias
    stock.self_attn.out_proj = attention.output
    stock.linear1, stock.linear2 = feed_forward.widen, feed_forward.narrow
    if kind is nn.TransformerDecoderLayer:
        cross = layer.cross_attention.block
        for name in ("weight", "bias"):
            fused = torch.cat([getattr(cross.query, name), getattr(cross.key_value, name)])
            setattr(stock.multihead_attn, f"in_proj_{name}", nn.Parameter(fused))
        stock.multihead_attn.out_proj = cross.output
    for number, block in enumerate(layer.children(), start=1):
        getattr(stock, f"norm{number}").load_state_dict(block.norm.state_dict())
    return stock


def test_the_paper_network_is_the_standard_transformer_with_a_length_token():
    model = network(paper_network=True, share_all_embeddings=True)
    encoder, decoder = model.encoder, model.decoder
    target = torch.tensor([[9, MASK, 10, MASK]])
    words, lengths = encoder.embed_tokens.weight, encoder.length_head.embed_lengths.weight

    x = words[SOURCE[0]] + encoder.embed_positions.weight[:5]
    x = torch.cat([lengths[:1], x])[None]
    for layer in encoder.layers:
        x = as_torch_layer(layer, nn.TransformerEncoderLayer)(x)
    y = words[target] + decoder.embed_positions.weight[:4]
    for layer in decoder.layers:
        y = as_torch_layer(layer, nn.TransformerDecoderLayer)(y, x[:, 1:])

    prediction = predict(model, SOURCE, target)
    torch.testing.assert_close(prediction.logits, y[0, [1, 3]] @ words[:MASK].T)
    expected_lengths = (lengths[1:] @ x[0, 0]).log_softmax(dim=0).float()
    torch.testing.assert_close(prediction.length_log_probs[0, 1:], expected_lengths)


def test_a_masked_position_sees_the_tokens_to_its_right():
    model = network()
    one, other = (predict(model, SOURCE, [[MASK, 9, last]]).logits for last in (10, 11))
    assert not one.allclose(other, atol=1e-3)


@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize("left_to_right", [False, True])
def test_padding_changes_nothing_wherever_it_is(left_to_right):
    model = network(left_to_right=left_to_right)
    plain = predict(model, SOURCE, [[MASK, 9, MASK]])
    padded = predict(model, [[PAD, 5, 6, PAD, 7, 8, EOS, PAD]], [[PAD, MASK, 9, MASK, PAD]])
    torch.testing.assert_close(padded.logits, plain.logits, atol=1e-5, rtol=0)
    assert padded.places.tolist() == ([0, 1, 2] if left_to_right else [0, 2])


def test_a_causal_decoder_knows_neither_later_tokens_nor_the_length():
    model = network(left_to_right=True)
    short, long = (predict(model, SOURCE, [row]).logits for row in ([EOS, 9], [EOS, 9, 10, 11]))
    torch.testing.assert_close(long[:2], short, atol=1e-6, rtol=0)


@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize("paper_network", [False, True])
def test_cached_steps_equal_the_whole_pass_while_beams_move(paper_network):
    model = network(left_to_right=True, paper_network=paper_network)
    stock = as_stock_model(model, dictionary(), dictionary())
    sources = torch.tensor([[PAD, 5, 6, EOS], [7, 8, 9, EOS]])
    owners, tokens, state = torch.tensor([0, 0, 1, 1]), torch.full((4, 1), EOS), {}
    encoded = stock.encoder.reorder_encoder_out(stock.encoder(sources), owners)
    for order in map(torch.tensor, ([0, 1, 2, 3], [1, 0, 3, 3], [3, 2], [1, 1])):
        cached, _ = stock.decoder(tokens, encoded, state)
        whole = predict(model, sources[owners], tokens).logits.unflatten(0, tokens.shape)
        torch.testing.assert_close(cached[:, 0], whole[:, -1], atol=1e-5, rtol=0)
        tokens = torch.cat([tokens, torch.randint(4, 20, (len(tokens), 1))], dim=1)[order]
        owners = owners[order]
        stock.decoder.reorder_incremental_state_scripting(state, order)
        encoded = stock.encoder.reorder_encoder_out(encoded, order)


@pytest.mark.parametrize("mode", [{}, {"left_to_right": True}, {"trained_by": "mass"}])
def test_every_mode_has_the_same_weights_and_uses_all_that_it_trains(mode):
    model = network(**mode)
    prediction = predict(model, SOURCE, [[MASK, 9, MASK]])
    lengths = prediction.length_log_probs
    (prediction.logits.sum() + (0 if lengths is None else lengths[0, 3])).backward()
    assert model.state_dict().keys() == network().state_dict().keys()
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())


def test_rotary_attention_depends_on_distances_alone():
    settings = network().encoder.settings
    attention, x = SelfAttention(settings), 30 * torch.randn(4, 16)
    layout = Layout(torch.tensor([4]), 4)
    near, moved, spread = (
        attention(x, Tokens(layout, rotations(torch.tensor([positions]), settings)[0]), None)
        for positions in ([0, 1, 2, 3], [7, 8, 9, 10], [0, 2, 4, 6])
    )
    torch.testing.assert_close(moved, near, atol=1e-4, rtol=0)
    assert not spread.allclose(near, atol=1e-2)


def test_source_copy_is_a_gaussian_mean_that_skips_padding():
    encoding = Encoding(torch.tensor([[[1.0], [0.0], [500.0]]]), torch.tensor([2]), None)
    near = 1 / (1 + math.exp(-0.5))
    copied = copy_source(encoding, torch.tensor([[2, 1]]), 2, torch.float32)[0, :, :, 0]
    assert copied[0].tolist() == pytest.approx([near, 1 - near])
    assert copied[1, 0].item() == pytest.approx(0.5)


def test_a_length_offset_follows_the_source_length():
    head = LengthHead(1, max_source=8, max_target=10, offsets=True)
    with torch.no_grad():
        head.embed_offsets.weight[8 + 2] = 10
    assert head(torch.ones(2, 1), torch.tensor([3, 7])).argmax(dim=1).tolist() == [5, 9]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("rows", "out_width"), [(0, 4), (5, 4), (160, 12), (150, 12), (150, 4)])
def test_the_onednn_product_equals_torchs_with_its_gradients(monkeypatch, rows, out_width):
    monkeypatch.setattr(hardware, "PREFER_ONEDNN", True)
    shapes = [(rows, 8), (out_width, 8), (out_width,)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    upstream = torch.randn(rows, out_width)
    ours, stock = project(*inputs), F.linear(*inputs)
    torch.testing.assert_close(ours, stock)
    gradients = (torch.autograd.grad(output, inputs, upstream) for output in (ours, stock))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(project(*inputs), stock)
