import pickle

import numpy as np
import pytest
import torch
from fairseq.data.indexed_dataset import make_builder
from networks import EOS, MASK, PAD, WORDS, dictionary, network

from cmlm_plugin.data import corpora, sampling
from cmlm_plugin.data.mass_dataset import MassDataset
from cmlm_plugin.data.noise import Noise
from cmlm_plugin.data.span_masking import SpanSettings, choose_spans

X1, X2, X3, X4, X5, X6, X7, X8 = SENTENCE = list(range(11, 19))
NO_NOISE = {"random_prob": 0, "keep_prob": 0}


@pytest.fixture
def binarise(tmp_path):
    def write(name, lines):
        prefix = str(tmp_path / name)
        builder = make_builder(prefix + ".bin", "mmap", vocab_size=MASK)
        for line in lines:
            builder.add_item(torch.tensor([*line, EOS]))
        builder.finalize(prefix + ".idx")
        return prefix

    return write


@pytest.fixture
def text(binarise):
    def load(lines, name="train.de", longest=15, documents=False):
        return corpora.load_text(
            binarise(name, lines), name[-2:], longest=longest, documents=documents
        )

    return load


def dataset(*found, left_to_right=True, temperature=None, **spans):
    return MassDataset(
        found,
        dictionary(),
        languages=["de", "en"],
        spans=SpanSettings(**spans),
        left_to_right=left_to_right,
        seed=1,
        temperature=temperature,
    )


def rows(data):
    """Each example, as a dict of lists."""
    batch = data.collater(list(range(len(data))))
    columns = batch["net_input"] | {"target": batch["target"]}
    return [{key: value[i].tolist() for key, value in columns.items()} for i in range(len(data))]


def test_the_papers_eight_token_example(text):
    examples = rows(dataset(text([SENTENCE] * 50), **NO_NOISE))
    example = next(one for one in examples if one["target"][0] == X3)
    assert example["src_tokens"] == [X1, X2, MASK, MASK, MASK, MASK, X7, X8, EOS]
    assert example["prev_output_tokens"] == [MASK, X3, X4, X5]
    assert [position + 1 for position in example["positions"]] == [3, 4, 5, 6]
    assert example["target"] == [X3, X4, X5, X6]


def test_a_span_of_one_is_berts_objective(text):
    for one in rows(dataset(text([SENTENCE] * 20), count=1, **NO_NOISE)):
        (position,) = one["positions"]
        assert one["src_tokens"] == [*SENTENCE[:position], MASK, *SENTENCE[position + 1 :], EOS]
        assert (one["prev_output_tokens"], one["target"]) == ([MASK], [SENTENCE[position]])


@pytest.mark.parametrize("size", [{"ratio": 1.0}, {"count": 99}])
def test_a_span_of_everything_is_gpts_objective(text, size):
    (one,) = rows(dataset(text([SENTENCE]), **size, **NO_NOISE))
    assert one["src_tokens"] == [MASK] * 8 + [EOS]
    assert (one["prev_output_tokens"], one["target"]) == ([MASK, *SENTENCE[:-1]], SENTENCE)


@pytest.mark.parametrize("left_to_right", [True, False])
def test_a_hidden_token_reaches_only_the_predictions_entitled_to_it(text, left_to_right):
    model = network(
        trained_by="mass", left_to_right=left_to_right, encoder_lang="de,en", decoder_lang="de,en"
    )

    def predictions(sentence, name):
        data = dataset(text([sentence] * 40, name), left_to_right=left_to_right, **NO_NOISE)
        inputs = data.collater(list(range(40)))["net_input"]
        prediction = model(**inputs)
        logits = torch.zeros(40, 4, MASK, dtype=torch.float64)
        logits.flatten(0, 1)[prediction.places] = prediction.logits
        return inputs["positions"], logits.any(dim=2), logits

    positions, predicted, before = predictions(SENTENCE, "before.de")
    _, _, after = predictions([X1, X2, X3, 4, X5, X6, X7, X8], "after.de")
    changed = (before - after).abs().amax(dim=2) > 1e-9
    is_x4 = positions == 3
    if left_to_right:
        entitled = positions > 3
    else:
        entitled = predicted & (is_x4 & ~predicted).any(dim=1, keepdim=True)
    hidden = is_x4.any(dim=1)
    assert changed[hidden].equal(entitled[hidden])
    assert 0 < entitled[hidden].sum() < predicted[hidden].sum()


def test_each_span_is_sized_from_its_own_sentence_and_empty_lines_are_counted(text, caplog):
    caplog.set_level("INFO")
    examples = rows(dataset(text([SENTENCE, [], [X1], SENTENCE[:5], []])))
    assert sorted(sum(token != PAD for token in one["target"]) for one in examples) == [1, 3, 4]
    assert "5 lines, 2 empty (skipped), 1 of one token, 0 cut for length; 3 examples" in caplog.text


def test_noise_is_80_10_10_and_draws_only_real_words(text):
    batch = dataset(text([[X1] * 10] * 4000), ratio=1.0).collater(list(range(4000)))
    tokens = batch["net_input"]["src_tokens"][:, :10].flatten()
    shares = tokens.bincount() / len(tokens)
    assert set(tokens.tolist()) == {*WORDS, MASK}
    assert shares[MASK] == pytest.approx(0.8, abs=0.01)
    assert shares[X1] == pytest.approx(0.1 + 0.1 / len(WORDS), abs=0.01)


def test_spans_start_at_either_end_a_fifth_of_the_time_and_otherwise_anywhere():
    noise = Noise.of(np.arange(20_000), seed=1, epoch=1)
    starts = choose_spans(np.full(20_000, 8), 9, SpanSettings(), noise).argmax(axis=1)
    shares = np.bincount(starts) / len(starts)
    assert shares.tolist() == pytest.approx([0.32, 0.12, 0.12, 0.12, 0.32], abs=0.012)


def test_a_long_example_has_a_span_in_each_block(text):
    for one in rows(dataset(text([list(range(4, 18))] * 30), block_size=6, **NO_NOISE)):
        positions = one["positions"]
        assert [position // 6 for position in positions] == [0, 0, 0, 1, 1, 1, 2]
        assert positions[2] - positions[0] == positions[5] - positions[3] == 2
        for position, seen in zip(positions, one["prev_output_tokens"], strict=True):
            assert seen == (4 + position - 1 if position - 1 in positions else MASK)


def originals(corpus):
    examples = rows(dataset(corpus, random_prob=0, keep_prob=1))
    return sorted([token for token in one["src_tokens"] if token != PAD] for one in examples)


def test_long_lines_are_cut_and_no_token_is_lost(text):
    assert originals(text([[4, 5, 6, 7, 8, 9, 10], [11]], longest=3)) == [
        [4, 5, EOS],
        [6, 7, EOS],
        [8, 9, 10, EOS],
        [11, EOS],
    ]


def test_documents_end_at_empty_lines(text):
    corpus = text([[], [4, 5], [6], [], [], [7], [8]], documents=True)
    assert originals(corpus) == [[4, 5, EOS, 6, EOS], [7, EOS, 8, EOS]]


def test_pairs_are_mixed_in_as_plain_translation(tmp_path, binarise, text):
    binarise("train.de-en.de", [[4, 5, 6], []])
    binarise("train.de-en.en", [[7], [8]])
    pairs = corpora.load_pairs(tmp_path, "train", "en", "de", longest=9)
    span, pair = rows(dataset(text([[X1, X2]]), pairs))
    assert (span["source_languages"], span["target_languages"]) == (0, 0)
    assert (pair["source_languages"], pair["target_languages"]) == (1, 0)
    assert pair["src_tokens"] == [7, EOS, PAD, PAD]
    assert (pair["prev_output_tokens"], pair["target"]) == ([MASK, 4, 5, 6], [4, 5, 6, EOS])


@pytest.mark.parametrize(("temperature", "counts"), [(1, [90, 10]), (2, [75, 25]), (1e9, [50, 50])])
def test_temperature(temperature, counts):
    assert sampling.epoch_counts([90, 10], temperature) == counts


def test_each_epoch_draws_a_new_even_sample(text):
    data = dataset(text([SENTENCE] * 90), text([SENTENCE] * 10, "train.en"), temperature=2)
    first, first_rows = data.examples, rows(data)
    assert [one["source_languages"] for one in first_rows] == [0] * 75 + [1] * 25
    assert len(set(first[:75])) == 75
    assert set(np.bincount(first[75:])) == {2, 3}
    data.set_epoch(2)
    assert set(data.examples[:75]) != set(first[:75])
    assert rows(data) != first_rows
    data.set_epoch(1)
    assert rows(data) == first_rows


def test_a_spawned_worker_is_sent_the_index_and_not_the_text(text):
    data = dataset(text([[X1] * 500] * 100, longest=511))
    expected = rows(data)
    sent = pickle.dumps(data)
    assert len(sent) < 10_000  # the text is 100,000 bytes
    assert rows(pickle.loads(sent)) == expected
