import math
import random

import paper_algorithm
import pytest
import torch
from fairseq.data.data_utils import collate_tokens
from networks import EOS, FILLERS, MASK, PAD, WORDS, dictionary, network, predict

from cmlm_plugin.decoding import choice, generator
from cmlm_plugin.decoding.generator import MaskPredictGenerator, MaskPredictOptions
from cmlm_plugin.decoding.schedule import Passes

BANNED = [0, PAD, *FILLERS]
_rng = random.Random(0)
SOURCES = [[*_rng.choices(WORDS, k=length), EOS] for length in (5, 1, 15, 8, 2, 8, 11)]


def decode(
    *arguments, left_pad=True, target=None, passes=None, candidates=3, reranker=None, **options
):
    *models, sources = arguments
    options = MaskPredictOptions(passes=passes or Passes(4), candidates=candidates, **options)
    tokens = collate_tokens([torch.tensor(source) for source in sources], PAD, left_pad=left_pad)
    sample = {"net_input": {"src_tokens": tokens}, "target": target}
    return MaskPredictGenerator(models, dictionary(), options, reranker).generate(models, sample)


def words(hypothesis):
    return [token for token in hypothesis["tokens"].tolist() if token != EOS]


def favouring(*tokens):
    """A network whose likeliest words are always `tokens`."""
    model = network()
    with torch.no_grad():
        model.decoder.norm.bias[0] = 100
        model.decoder.output.weight[:, 0] = 0
        model.decoder.output.weight[list(tokens), 0] = 1
    return model


@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize("paper_network", [False, True])
@pytest.mark.parametrize(
    ("passes", "rule"),
    [
        (Passes(1), lambda n: 1),
        (Passes(4), lambda n: 4),
        (Passes(10), lambda n: 10),
        (Passes(rule="N"), lambda n: n),
        (Passes(3, "sqrt"), lambda n: min(3, math.ceil(math.sqrt(n)))),
    ],
)
def test_equals_the_papers_algorithm_in_any_batch(paper_network, passes, rule):
    model = network(paper_network=paper_network)
    expected = [
        paper_algorithm.mask_predict(model, one, passes=rule, candidates=3, banned=BANNED, eos=EOS)
        for one in SOURCES
    ]
    assert len({token for best, *_ in expected for token in best[0]}) > 3
    for size in (1, 3, len(SOURCES)):
        for left_pad in (True, False):
            found = []
            for start in range(0, len(SOURCES), size):
                batch = SOURCES[start : start + size]
                found += decode(model, batch, left_pad=left_pad, passes=passes, nbest=3)
            for hypotheses, right in zip(found, expected, strict=True):
                assert [one["tokens"].tolist() for one in hypotheses] == [one[0] for one in right]
                scores = [one["score"] for one in hypotheses]
                assert scores == pytest.approx([one[1] for one in right], abs=1e-4)


def test_slicing_the_batch_and_the_logits_changes_nothing(monkeypatch):
    model = network()
    whole = [words(best) for (best,) in decode(model, SOURCES)]
    monkeypatch.setattr(choice, "LOGITS_AT_ONCE", {"cpu": 5 * MASK})
    monkeypatch.setattr(generator, "CPU_FLOATS_AT_ONCE", 3000)
    assert [words(best) for (best,) in decode(model, SOURCES)] == whole


def test_no_special_symbol_is_output_even_when_it_is_the_likeliest():
    for (best,) in decode(favouring(*BANNED), SOURCES, keep_history=True):
        drafts = [best["tokens"], *(draft["tokens"] for draft in best["history"])]
        assert not set(torch.cat(drafts).tolist()) & {*BANNED, MASK}
        assert best["score"] < -50  # the model's own score: the ban comes after the softmax


def test_min_len_holds_for_a_model_that_wants_to_stop():
    for hypotheses in decode(favouring(EOS), SOURCES, min_len=6, nbest=3):
        assert [len(words(one)) for one in hypotheses] == [6, 6, 6]


@pytest.mark.usefixtures("either_layout")
def test_max_len_follows_each_source_for_a_model_that_never_stops():
    found = decode(favouring(7), SOURCES, max_len_a=0.5, max_len_b=1, candidates=14, nbest=14)
    for source, hypotheses in zip(SOURCES, found, strict=True):
        limit = len(source) // 2 + 1
        assert max(len(words(one)) for one in hypotheses) == limit
        assert sorted(len(one["tokens"]) for one in hypotheses) == list(range(2, limit + 2))


def test_gold_length():
    target = torch.tensor([[5, 6, EOS, PAD, PAD], [5, 6, 7, 8, EOS]])
    found = decode(network(), SOURCES[:2], target=target, gold_length=True)
    assert [len(best["tokens"]) for (best,) in found] == [3, 5]


def test_history_has_one_draft_for_each_of_a_sentences_passes():
    for (best,) in decode(network(), SOURCES, passes=Passes(rule="N/2"), keep_history=True):
        assert len(best["history"]) == best["steps"] == math.ceil(len(best["tokens"]) / 2)
        assert best["history"][-1]["tokens"].equal(best["tokens"])


@pytest.mark.usefixtures("either_layout")
def test_an_empty_source_gives_an_empty_output():
    nothing, something = decode(network(), [[EOS], SOURCES[0]], nbest=3)
    assert [words(one) for one in nothing] == [[]]
    assert len(something) == 3


def test_a_score_adds_the_lengths_own_probability_and_obeys_lenpen():
    model = network()
    found = decode(model, SOURCES, nbest=3, lenpen=0.5, length_prob_weight=2)
    for source, hypotheses in zip(SOURCES, found, strict=True):
        of_lengths = predict(model, [source], [[MASK]]).length_log_probs[0].tolist()
        expected = [
            (float(one["positional_scores"].sum()) + 2 * of_lengths[len(one["tokens"])])
            / math.sqrt(len(one["tokens"]))
            for one in hypotheses
        ]
        assert [one["score"] for one in hypotheses] == pytest.approx(expected, abs=1e-4)
        assert expected == sorted(expected, reverse=True)


def test_an_ensemble_averages_the_probabilities_of_lengths_and_of_words():
    models, source = (network(), network(paper_network=True)), SOURCES[0]

    def mean(part, length):
        each = (getattr(predict(one, [source], [[MASK] * length]), part) for one in models)
        return sum(scores.softmax(dim=1) for scores in each) / 2

    length = 2 + int(mean("length_log_probs", 1)[0, 2:].argmax())
    probs = mean("logits", length)
    probs[:, BANNED] = probs[0, EOS] = 0
    ((best,),) = decode(*models, [source], passes=Passes(1), candidates=1)
    assert best["tokens"].equal(probs.argmax(dim=1))
    assert best["positional_scores"].exp().tolist() == pytest.approx(
        probs.amax(1).tolist(), abs=1e-5
    )


@pytest.mark.usefixtures("either_layout")
def test_a_reranker_scores_each_candidate_as_it_is_printed():
    model, judge = network(), network(left_to_right=True)
    with torch.no_grad():
        model.decoder.output.weight[EOS] *= 3
    found = decode(model, [*SOURCES, [EOS]], nbest=3, reranker=judge, max_len_b=12)
    assert any(EOS in one["tokens"][:-1] for hypotheses in found for one in hypotheses)
    assert len(found.pop()) == 1
    for source, hypotheses in zip(SOURCES, found, strict=True):
        expected = []
        for one in map(words, hypotheses):
            logits = predict(judge, [source], [[EOS, *one]]).logits
            expected.append(
                -torch.nn.functional.cross_entropy(logits, torch.tensor([*one, EOS])).item()
            )
        assert [one["score"] for one in hypotheses] == pytest.approx(expected, abs=1e-4)
        assert expected == sorted(expected, reverse=True)
