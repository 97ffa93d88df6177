import math
import random
from itertools import pairwise

import paper_algorithm
import pytest
import torch
from fairseq.data.data_utils import collate_tokens
from networks import EOS, FILLERS, MASK, PAD, WORDS, dictionary, network, predict

from cmlm_plugin.decoding import choice, generator
from cmlm_plugin.decoding.choice import WordRules
from cmlm_plugin.decoding.generator import MaskPredictGenerator, MaskPredictOptions
from cmlm_plugin.decoding.sampling import Sampling
from cmlm_plugin.decoding.schedule import Passes

BANNED = [0, PAD, *FILLERS]
_rng = random.Random(0)
SOURCES = [[*_rng.choices(WORDS, k=length), EOS] for length in (5, 1, 15, 8, 2, 8, 11)]


def decode(
    *arguments,
    left_pad=True,
    target=None,
    prefix=None,
    passes=None,
    candidates=3,
    reranker=None,
    **options,
):
    *models, sources = arguments
    options = MaskPredictOptions(passes=passes or Passes(4), candidates=candidates, **options)
    tokens = collate_tokens([torch.tensor(source) for source in sources], PAD, left_pad=left_pad)
    sample = {"net_input": {"src_tokens": tokens}, "target": target}
    return MaskPredictGenerator(models, dictionary(), options, reranker).generate(
        models, sample, prefix
    )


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
    monkeypatch.setattr(choice, "ROWS_AT_ONCE", {"cpu": 5})
    monkeypatch.setattr(choice, "FEWEST_LOGITS", 1)
    monkeypatch.setattr(generator, "CPU_TOKENS_AT_ONCE", 120)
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
    found = decode(network(), SOURCES[:2], target=target, from_reference="length")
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


@pytest.mark.usefixtures("either_layout")
def test_a_prefix_is_seen_kept_and_may_end_the_sentence():
    model, prefix = network(), torch.tensor([[9, 9, 10], [11, EOS, PAD]])
    open_ended, ended = decode(
        model, SOURCES[:2], prefix=prefix, passes=Passes(1), nbest=3, candidates=14
    )
    assert [one["tokens"].tolist() for one in ended] == [[11, EOS]]
    for one in open_ended:
        logits = predict(
            model, SOURCES[:1], [[9, 9, 10] + [MASK] * (len(one["tokens"]) - 3)]
        ).logits
        scores, best = (
            logits.log_softmax(dim=1).index_fill(1, torch.tensor(BANNED), -math.inf).max(1)
        )
        assert one["tokens"].tolist() == [9, 9, 10, *best.tolist()]
        assert one["score"] == pytest.approx(scores.mean().item(), abs=1e-4)
    (only,) = decode(model, SOURCES[1:2], prefix=prefix[1:], candidates=1)
    assert words(only[0]) == [11]


def test_a_reference_token_is_scored_only_while_it_is_masked():
    model, target = network(), torch.tensor([[5, 6, 7, EOS]])

    def scores(inputs):
        found = predict(model, SOURCES[:1], inputs)
        return found.logits.log_softmax(dim=1).gather(1, target[0, found.places, None])[:, 0]

    expected = scores([[MASK] * 4])
    for passes in (1, 2):
        ((best,),) = decode(
            model, SOURCES[:1], target=target, from_reference="words", passes=Passes(passes)
        )
        assert best["tokens"].equal(target[0])
        assert best["positional_scores"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
        again = expected.argsort()[:2].sort().values
        expected[again] = scores(target.index_fill(1, again, MASK))


def test_unkpen_lowers_the_score_of_unk_until_another_word_wins():
    model, unk = favouring(3), 3
    plain, lowered, beaten = (
        decode(model, SOURCES[:1], candidates=1, words=WordRules(unk_penalty=penalty))[0][0]
        for penalty in (0, 2, 1000)
    )
    assert set(words(plain)) == set(words(lowered)) == {unk}
    assert lowered["score"] == pytest.approx(plain["score"] - 2)
    assert unk not in words(beaten)


def test_samples_differ_obey_the_bans_and_cool_down_to_the_best():
    model = network()
    best = [words(one) for (one,) in decode(model, SOURCES, candidates=1)]
    for rules in ({"sampling": Sampling(top_k=1)}, {"sampling": Sampling(top_p=1e-6)}):
        assert [words(one) for (one,) in decode(model, SOURCES, words=WordRules(**rules))] == best
    cold, hot = (WordRules(sampling=Sampling(), temperature=one) for one in (1e-4, 5))
    first_pass = [words(one) for (one,) in decode(model, SOURCES, candidates=1, passes=Passes(1))]
    assert [
        words(one) for (one,) in decode(model, SOURCES, words=cold, passes=Passes(1))
    ] == first_pass
    for samples in decode(model, SOURCES, words=hot, candidates=20, nbest=20, min_len=3):
        assert len({tuple(words(one)) for one in samples}) == 20
        assert all(len(words(one)) >= 3 and not {*words(one)} & {*BANNED} for one in samples)


@pytest.mark.usefixtures("either_layout")
def test_a_correcting_model_revises_all_but_what_is_given():
    plain, correcting = network(), network(correction=0.3)
    correcting.load_state_dict(plain.state_dict())

    def found(model, **options):
        return [(words(best), best["score"]) for (best,) in decode(model, SOURCES, **options)]

    assert found(correcting, revise=False) == found(plain) != found(correcting)
    given = torch.tensor([[9, 9, 10, EOS]] * len(SOURCES))
    assert all(one[:2] == [9, 9] for one, _ in found(correcting, prefix=given[:, :2]))
    scoring = {"target": given, "from_reference": "words"}
    assert found(correcting, **scoring) == found(plain, **scoring)


@pytest.mark.usefixtures("either_layout")
def test_slots_lose_their_repeats_and_blanks_in_any_batch():
    model, merged = network(ctc_stretch=1.5), 0
    with torch.no_grad():
        model.decoder.output.weight[EOS] *= 2
    target = torch.tensor([[5, 6, 7, 8, 9, 10, 11, EOS]] * len(SOURCES))
    found = decode(model, SOURCES, target=target, from_reference="length", passes=Passes(1))
    for source, (best,) in zip(SOURCES, found, strict=True):
        log_probs = predict(model, [source], target[:1], target=target[:1]).logits.log_softmax(1)
        log_probs[:, BANNED] = log_probs[0, EOS] = -math.inf
        scores, slots = log_probs[:12].max(dim=1)
        runs = slots.unique_consecutive().tolist()
        merged += len(slots) - len(runs)
        assert best["tokens"].tolist() == [*(one for one in runs if one != EOS), EOS]
        assert best["score"] == pytest.approx(scores.mean().item(), abs=1e-4)
    assert merged


@pytest.mark.usefixtures("either_layout")
def test_slots_obey_the_limits_on_length():
    model = network(ctc_stretch=4)
    nothing, *rest = decode(model, [[EOS], *SOURCES], max_len_b=2, nbest=3)
    assert [one["tokens"].tolist() for one in nothing] == [[EOS]]
    assert max(len(words(one)) for hypotheses in rest for one in hypotheses) == 2
    assert all(2 <= len(best["tokens"]) <= 14 for (best,) in decode(model, SOURCES))


def test_a_sample_is_not_drawn_again_where_it_is_visible():
    hot = WordRules(sampling=Sampling(), temperature=5)
    for (best,) in decode(network(correction=0.3), SOURCES, words=hot, keep_history=True):
        for before, after in pairwise(best["history"]):
            assert before["tokens"].eq(after["tokens"])[~after["predicted"]].all()


@pytest.mark.usefixtures("either_layout")
def test_slots_get_their_own_passes_and_masks_in_any_batch():
    model = network(ctc_stretch=1.5)

    def masks(sources, **options):
        found = decode(model, sources, passes=Passes(rule="N/4"), keep_history=True, **options)
        for (best,) in found:
            assert best["steps"] == math.ceil(best["slots"] / 4)
        return [[one["predicted"].tolist() for one in best["history"]] for (best,) in found]

    plain = masks(SOURCES, revise=False)
    assert plain != masks(SOURCES) == [masks([source])[0] for source in SOURCES]
    for passes in plain:
        slots, count = len(passes[0]), len(passes)
        assert [*map(sum, passes)] == [slots * (count - step) // count for step in range(count)]
