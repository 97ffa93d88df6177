import numpy as np
import pytest
import torch
from fairseq.data import LanguagePairDataset
from fairseq.tasks import FairseqTask
from networks import EOS, MASK, dictionary

from cmlm_plugin.data.masked_pairs import MaskedPairs
from cmlm_plugin.data.noise import Noise
from cmlm_plugin.data.target_masking import choose_masked


def masks(present, examples, seed=1, epoch=1):
    noise = Noise.of(np.array(examples), seed=seed, epoch=epoch)
    return choose_masked(np.tile(np.array(present, dtype=bool), (len(examples), 1)), noise)


def test_counts_are_uniform_on_one_to_n_and_positions_are_alike():
    chosen = masks([1, 1, 1, 1, 0, 0], range(40_000))
    shares = np.bincount(chosen.sum(axis=1)) / len(chosen)
    assert shares[0] == 0
    assert shares[1:].tolist() == pytest.approx([0.25] * 4, abs=0.01)
    assert chosen.mean(axis=0)[:4].tolist() == pytest.approx([0.625] * 4, abs=0.01)
    assert not chosen[:, 4:].any()
    assert len(np.unique(chosen, axis=0)) == 15


def test_masks_depend_on_neither_batch_mates_nor_padding():
    alone = masks([1] * 12, [7])[0]
    assert (masks([0, 0] + [1] * 12, [3, 7])[1, 2:] == alone).all()
    assert (masks([1] * 12 + [0] * 5, [7, 9])[0, :12] == alone).all()


def test_each_seed_and_epoch_has_its_own_masks():
    draws = [masks([1] * 9, range(50), seed, epoch) for seed in range(4) for epoch in range(4)]
    assert len({draw.tobytes() for draw in draws}) == 16


def inputs_by_epoch(*, fresh):
    sentences = [torch.tensor([*range(4, 16), EOS])] * 16
    pairs = LanguagePairDataset(
        sentences, [13] * 16, dictionary(), sentences, [13] * 16, dictionary()
    )
    dataset, task = MaskedPairs(pairs, mask=MASK, seed=1, fresh=fresh), FairseqTask(None)
    epochs = []
    for epoch in (1, 2, 3):
        batches = task.get_batch_iterator(dataset, max_sentences=16, epoch=epoch)
        (batch,) = batches.next_epoch_itr()
        assert batch["target"].eq(sentences[0]).all()
        epochs.append(str(batch["net_input"]["prev_output_tokens"][batch["id"].argsort()].tolist()))
    return epochs


def test_training_masks_are_fresh_each_epoch_and_reproducible():
    epochs = inputs_by_epoch(fresh=True)
    assert len(set(epochs)) == 3
    assert inputs_by_epoch(fresh=True) == epochs


def test_validation_masks_are_fixed():
    assert len(set(inputs_by_epoch(fresh=False))) == 1
