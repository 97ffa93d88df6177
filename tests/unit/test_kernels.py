import numpy as np
import pytest
import torch
from torch.nn import functional as F

from cmlm_plugin.modules.dropout import Dropout
from cmlm_plugin.modules.kernels.attention import attend


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("heads", "width"), [(1, 2), (3, 10), (4, 64)])
def test_packed_attention_and_its_gradients_equal_torchs(heads, width, causal):
    keys = np.array([0, 17, 20, 21, 54])
    queries = keys if causal else np.array([0, 7, 7, 8, 54])  # one row is empty
    inputs = torch.randn(56, 3, heads, width, requires_grad=True)  # two tokens are spare
    q, k, v = (2 * inputs).unbind(1)
    rows = []
    for row in range(4):
        mine, theirs = slice(*queries[row : row + 2]), slice(*keys[row : row + 2])
        parts = (x.transpose(0, 1) for x in (q[mine], k[theirs], v[theirs]))
        rows.append(F.scaled_dot_product_attention(*parts, is_causal=causal).transpose(0, 1))
    expected = torch.cat([*rows, torch.zeros(2, heads, width)])
    found, upstream = attend(q, k, v, queries, keys, causal), torch.randn_like(expected)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(x, inputs, upstream, True) for x in (found, expected))
    torch.testing.assert_close(*gradients, atol=5e-4, rtol=0)


def test_dropout_drops_its_rate_independently_and_keeps_the_mean():
    dropout, x = Dropout(0.25), torch.ones(401, 499, requires_grad=True)
    first, second = dropout(x), dropout(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert torch.autograd.grad(first.sum(), x)[0].equal(first)
    assert first.eq(0).float().mean() == pytest.approx(0.25, abs=0.005)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first + other).eq(0).float().mean() == pytest.approx(1 / 16, abs=0.003)
    assert dropout.eval()(x) is x
