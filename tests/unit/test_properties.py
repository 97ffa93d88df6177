"""What must hold for any input, on seeded random ones."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from networks import EOS, PAD, dictionary

from cmlm_plugin.data.noise import Noise
from cmlm_plugin.data.target_masking import choose_masked
from cmlm_plugin.decoding import batching
from cmlm_plugin.decoding.mask_predict import Shortcuts, mask_predict
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.modules.layout import Layout

pytestmark = pytest.mark.parametrize("seed", range(15))


def test_masks_cover_some_tokens_and_no_padding_whatever_the_batch(seed):
    rng = np.random.default_rng(seed)
    present = rng.random((rng.integers(1, 30), rng.integers(1, 40))) < rng.random()
    present[:, 0] = True
    ids = rng.integers(1 << 40, size=len(present))
    masked = choose_masked(present, Noise.of(ids, seed=seed, epoch=1))
    assert masked.any(axis=1).all()
    assert not (masked & ~present).any()
    for row, own in enumerate(present):
        alone = choose_masked(own[None, own], Noise.of(ids[row : row + 1], seed=seed, epoch=1))
        assert alone[0].tolist() == masked[row, own].tolist()


@pytest.mark.usefixtures("either_layout")
def test_each_pass_masks_the_scheduled_number_and_no_mask_is_left(seed):
    rng, mask, seen = random.Random(seed), 99, []
    lengths = torch.tensor([[rng.randint(1, 30) for _ in range(3)] for _ in range(4)])
    passes = rng.choice([Passes(rng.randint(1, 12)), Passes(rule="N"), Passes(5, "N/3")])
    present = torch.arange(30) < lengths.view(-1, 1)

    def predict(tokens, wanted):
        seen.append((tokens.eq(mask) & present).sum(dim=1).tolist())
        return torch.randint(4, 9, wanted.shape), -torch.rand(wanted.shape)

    start = torch.full((4, 30), mask)
    result = mask_predict(predict, start, lengths, passes, Shortcuts(skip_idle=False), mask)
    assert not result.history[-1][present].eq(mask).any()
    for row, n in enumerate(lengths.flatten().tolist()):
        total = {None: passes.most, "N": n, "N/3": min(5, -(-n // 3))}[passes.rule]
        expected = [max(1, n * (total - t) // total) for t in range(total)]
        assert [counts[row] for counts in seen] == expected + [0] * (len(seen) - total)


def test_batches_fit_their_budget_and_keep_every_sentence_in_order(seed, monkeypatch):
    rng = random.Random(seed)
    budget, beam = rng.randint(1, 400), rng.randint(1, 5)
    monkeypatch.setitem(batching.BATCH_TOKENS, "cpu", budget)
    sources = [[*rng.choices(range(4, 20), k=rng.randint(0, 30)), EOS] for _ in range(seed * 5)]

    def echo(generator, models, sample, prefix):
        tokens = sample["net_input"]["src_tokens"]
        assert len(tokens) == 1 or tokens.numel() * beam <= budget
        return [[{"tokens": row[row != PAD]}] for row in tokens]

    task = SimpleNamespace(source_dictionary=dictionary(), inference_step=echo)
    decoder = batching.BatchDecoder(task, None, None, beam, "cpu")
    assert decoder.decode(sources) == [source[:-1] for source in sources]


def test_packing_and_spreading_lose_no_token(seed):
    torch.manual_seed(seed)
    layout, grid = Layout(torch.randint(0, 21, (seed + 1,)) + 1, 22), torch.randn(seed + 1, 22, 3)
    flat, places = layout.pack(grid), layout.present.flatten().nonzero()[::2, 0].contiguous()
    assert layout.spread(flat).equal(grid * layout.present.unsqueeze(2))
    assert flat[layout.find(places)].equal(grid.flatten(0, 1)[places])
