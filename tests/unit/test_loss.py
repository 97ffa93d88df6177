import math
from types import SimpleNamespace

import pytest
import torch
from fairseq.logging import metrics
from networks import EOS, MASK, PAD, dictionary, network
from torch.nn import functional as F

from cmlm_plugin.criterions.cmlm_loss import CMLMLoss, CMLMLossConfig
from cmlm_plugin.criterions.cross_entropy import smoothed_cross_entropy
from cmlm_plugin.models.cmlm import Prediction

TASK = SimpleNamespace(target_dictionary=dictionary(), dictionary_paths=dict)


def test_cross_entropy_and_its_gradient_equal_torchs():
    logits, targets = torch.randn(7, 11, requires_grad=True), torch.randint(11, (7,))
    counted = torch.arange(7) != 2
    ours, plain = smoothed_cross_entropy(logits, targets[:, None], counted[:, None], 0.1)
    rows = logits[counted], targets[counted]
    stock = F.cross_entropy(*rows, label_smoothing=0.1, reduction="sum")
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(plain, F.cross_entropy(*rows, reduction="sum"))
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, stock)))


def test_only_masked_tokens_and_the_length_count():
    class Fixed(torch.nn.Module):
        def forward(self, target):
            places, counted = torch.tensor([0, 1, 2]), torch.tensor([True, False, True])
            tokens = torch.tensor([[1 / 8, 1 / 8, 1 / 4, 1 / 2]]).repeat(3, 1)
            lengths = torch.tensor([[0, 0, 3 / 4, 1 / 4]])
            return Prediction(places, counted, tokens.log(), lengths.log())

    cfg = CMLMLossConfig(label_smoothing=0.2, length_loss_factor=0.5, sentence_avg=False)
    criterion = CMLMLoss(TASK, cfg)
    sample = {"net_input": {}, "target": torch.tensor([[3, 0, EOS, PAD]]), "ntokens": 3}
    loss, sample_size, log = criterion(Fixed().eval(), sample)

    # In bits: the tokens cost 1 and 2, a word costs 2.25 on average, and the length costs 2.
    token_bits = 0.8 * (1 + 2) + 0.2 * 2 * 2.25
    assert (loss.item(), sample_size) == (pytest.approx((token_bits + 0.5 * 2) * math.log(2)), 2)
    with metrics.aggregate(new_root=True) as meters:
        CMLMLoss.reduce_metrics([log, log])
    assert meters.get_smoothed_values() == {
        "loss": 2.15,
        "token_loss": 1.65,
        "nll_loss": 1.5,
        "accuracy": 50,
        "length_loss": 2,
        "length_accuracy": 0,
    }


@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize("left_to_right", [False, True])
def test_predicting_everywhere_changes_neither_the_loss_nor_a_gradient(left_to_right):
    model = network(left_to_right=left_to_right)
    criterion = CMLMLoss(TASK, CMLMLossConfig(sentence_avg=False))
    inputs = {
        "src_tokens": torch.tensor([[5, 6, EOS], [PAD, 7, EOS]]),
        "src_lengths": None,
        "prev_output_tokens": torch.tensor([[MASK, 9, MASK], [8, MASK, PAD]]),
    }
    sample = {"target": torch.tensor([[4, 9, EOS], [8, EOS, PAD]]), "ntokens": 5}
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    found = []
    for everywhere in (False, True):
        loss, size, _ = criterion(
            model, sample | {"net_input": inputs | {"everywhere": everywhere}}
        )
        found.append((loss, size, torch.autograd.grad(loss, weights)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
