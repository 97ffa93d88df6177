from types import SimpleNamespace

import pytest
import torch
from networks import EOS, MASK, PAD, dictionary, network
from torch.nn import functional as F

from cmlm_plugin.criterions.cmlm_loss import CMLMLoss, CMLMLossConfig
from cmlm_plugin.criterions.cross_entropy import smoothed_cross_entropy
from cmlm_plugin.modules.layout import Layout
from cmlm_plugin.modules.slots import align, blank_repeats, slots_for

pytestmark = pytest.mark.usefixtures("either_layout")
TARGET = torch.tensor([[4, 5, 4, 6, EOS], [7, 7, 7, EOS, PAD], [EOS, PAD, PAD, PAD, PAD]])


def aligned(logits, slots, target):
    """Of [B, L, V] logits: each slot's shares of the vocabulary, and its likeliest token."""
    layout = Layout(torch.tensor(slots), logits.size(1))
    flat = layout.pack(logits)
    found = align(flat, layout, torch.tensor(target), pad=PAD, eos=EOS)
    shares = torch.zeros_like(flat).scatter_add(1, *found)
    return layout.spread(shares), layout.spread(found.likeliest)


def test_equal_logits_weigh_every_placing_alike():
    # 4 5 in three slots: 445, 455, 45-, 4-5, -45.
    shares, likeliest = aligned(torch.zeros(1, 3, 6), [3], [[4, 5, EOS]])
    fifths = torch.tensor([[1.0, 4, 0], [1, 2, 2], [1, 0, 4]])
    torch.testing.assert_close(5 * shares[0][:, [EOS, 4, 5]], fifths, atol=1e-5, rtol=0)
    assert likeliest[0, [0, 2]].tolist() == [4, 5]


def test_equal_tokens_need_a_blank_and_a_target_without_room_is_not_learned():
    shares, likeliest = aligned(torch.randn(2, 3, 6), [3, 2], [[4, 4, EOS]] * 2)
    assert likeliest[0].tolist() == [4, EOS, 4]
    assert shares.sum(dim=(1, 2)).tolist() == pytest.approx([3, 0], abs=1e-5)


def test_the_gradient_is_that_of_torchs_ctc_loss():
    logits, slots = torch.randn(3, 9, 10, requires_grad=True), torch.tensor([9, 6, 2])
    layout = Layout(slots, 9)
    flat = layout.pack(logits)
    ours, _ = smoothed_cross_entropy(flat, *align(flat, layout, TARGET, pad=PAD, eos=EOS), 0)
    by_slot = logits.log_softmax(dim=2).transpose(0, 1)
    stock = F.ctc_loss(by_slot, TARGET, slots, torch.tensor([4, 3, 0]), EOS, reduction="sum")
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, stock)))


def test_slots_leave_room_for_blanks_within_the_limit():
    def slots(target, stretch, limit=99, jitter=False):
        return slots_for(target, stretch, limit=limit, pad=PAD, jitter=jitter).tolist()

    assert slots(TARGET, 1.5) == [8, 6, 2]
    assert slots(TARGET, 1.1) == [6, 6, 2]
    assert slots(torch.arange(4, 29).unsqueeze(0), 1.2) == [30]
    assert slots(TARGET, 2, limit=7) == [7, 7, 2]
    assert {*slots(TARGET[:1].expand(200, -1), 1.5, jitter=True)} == {7, 8, 9}


def test_a_run_keeps_its_first_slot():
    found = blank_repeats(torch.tensor([[4, 4, EOS, 4, 5, 5, 5]]), EOS)
    assert found.tolist() == [[4, EOS, EOS, 4, 5, EOS, EOS]]


def test_training_shows_the_share_of_slots_that_the_data_leaves_visible():
    model, inputs = network(ctc_stretch=2, dropout=0).train(), []
    model.decoder.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[:2]))
    task = SimpleNamespace(target_dictionary=dictionary(), dictionary_paths=dict)
    net_input = {
        "src_tokens": torch.tensor([[5, 6, EOS], [PAD, 7, EOS]]),
        "src_lengths": None,
        "prev_output_tokens": torch.tensor([[MASK] * 5, [7, MASK, MASK, EOS, PAD]]),
    }
    sample = {"net_input": net_input, "target": TARGET[:2], "ntokens": 9}
    loss, size, _ = CMLMLoss(task, CMLMLossConfig(sentence_avg=False))(model, sample)

    (first, frame), (second, _) = inputs
    whole, half = frame.layout.lengths.tolist()
    assert first.eq(MASK).all() and second[0, :whole].eq(MASK).all()
    assert second[1, :half].eq(MASK).sum() == -(-half // 2)
    assert {*second[1, :half].tolist()} <= {7, EOS, MASK}
    assert size == whole + half
    loss.backward()
    assert all(one.grad.isfinite().all() and one.grad.any() for one in model.parameters())
