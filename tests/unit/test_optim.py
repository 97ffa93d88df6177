import pytest
import torch

from cmlm_plugin.errors import UsageError
from cmlm_plugin.modules.linear import Linear
from cmlm_plugin.optim import muon
from cmlm_plugin.optim.muon import Muon, MuonConfig, orthogonalise
from cmlm_plugin.optim.trapezoid import Trapezoid, TrapezoidConfig


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("shape", [(3, 8, 32), (3, 32, 8)])
def test_orthogonalise_nears_the_polar_factor(monkeypatch, shape, bf16):
    monkeypatch.setattr(muon, "has_native_bf16", lambda device: bf16)
    matrices = torch.randn(shape) * torch.tensor([1e-3, 1, 1e3]).view(3, 1, 1)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_singular_basis = left.mT @ orthogonalise(matrices) @ right.mT
    torch.testing.assert_close(in_singular_basis, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)


def test_matrices_follow_muon_and_the_rest_follows_adamw(monkeypatch):
    monkeypatch.setattr(muon, "has_native_bf16", lambda device: False)
    layer = Linear(2, 8)
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    ours = Muon(MuonConfig(lr=[0.1], muon_lr_scale=3, weight_decay=0.5), layer.parameters())
    stock = torch.optim.AdamW([bias], lr=0.1, betas=(0.9, 0.98), weight_decay=0.5)
    momentum = 0
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn(8, 2), torch.randn(8)
        bias.grad = layer.bias.grad.clone()
        momentum = 0.9 * momentum + layer.weight.grad
        direction = orthogonalise((layer.weight.grad + 0.9 * momentum)[None])[0]
        weight = weight * (1 - 0.3 * 0.5) - 0.3 * 2 * direction  # 2 is sqrt(rows / columns)
        ours.step()
        stock.step()
    torch.testing.assert_close(layer.weight, weight, atol=1e-4, rtol=0)
    torch.testing.assert_close(layer.bias, bias)


def test_muon_refuses_a_model_whose_matrices_it_cannot_tell():
    with pytest.raises(UsageError, match="no layer matrices"):
        Muon(MuonConfig(lr=[0.1]), torch.nn.Linear(2, 2).parameters())


def trapezoid(**settings):
    optimizer = Muon(MuonConfig(lr=[8.0]), Linear(2, 2).parameters())
    return optimizer, Trapezoid(TrapezoidConfig(lr=[8.0], **settings), optimizer)


def test_trapezoid():
    optimizer, schedule = trapezoid(warmup_updates=4, decay_fraction=0.4, max_update=10)
    assert optimizer.get_lr() == 2
    assert [schedule.step_update(n) for n in range(12)] == [2, 4, 6, 8, 8, 8, 8, 6, 4, 2, 0, 0]
    assert [group["lr"] for group in optimizer.param_groups] == [0, 0]


def test_trapezoid_needs_an_end():
    with pytest.raises(UsageError, match="--max-update"):
        trapezoid(max_update=0)
