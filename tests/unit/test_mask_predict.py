import pytest
import torch

from cmlm_plugin.decoding.lengths import candidate_lengths
from cmlm_plugin.decoding.mask_predict import Shortcuts, mask_predict
from cmlm_plugin.decoding.sampling import Sampling
from cmlm_plugin.decoding.schedule import Passes, mask_counts, still_open
from cmlm_plugin.errors import UsageError


@pytest.mark.parametrize(
    ("length", "passes", "counts"),
    [
        (10, 10, [10, 9, 8, 7, 6, 5, 4, 3, 2, 1]),
        (12, 3, [12, 8, 4]),
        (7, 4, [7, 5, 3, 1]),
        (2, 5, [2, 1, 1, 1, 1]),
    ],
)
def test_mask_counts(length, passes, counts):
    found = [mask_counts(torch.tensor(length), torch.tensor(passes), t) for t in range(passes + 1)]
    assert found == [*counts, 0]


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        (Passes(4), [4, 4, 4, 4]),
        (Passes(rule="N"), [1, 8, 9, 17]),
        (Passes(rule="N/4"), [1, 2, 3, 5]),
        (Passes(rule="sqrt"), [1, 3, 3, 5]),
        (Passes(rule="log2"), [1, 3, 4, 5]),
        (Passes(8, "N"), [1, 8, 8, 8]),
    ],
)
def test_passes_by_length(passes, expected):
    assert passes.for_lengths(torch.tensor([1, 8, 9, 17])).tolist() == expected


@pytest.mark.parametrize("rule", ["N/0", "2N", "n", ""])
def test_unknown_rules_are_refused(rule):
    with pytest.raises(UsageError, match="N/k"):
        Passes(rule=rule)


def scripted(answers, lengths, passes, revise=False, blank=None, **shortcuts):
    """The result, and the inputs of a model that gives these answers in turn."""
    inputs = []

    def predict(tokens, wanted):
        inputs.append(tokens.tolist())
        return tuple(map(torch.tensor, answers[len(inputs) - 1]))

    start, lengths = torch.full((1, max(lengths)), 99), torch.tensor([lengths])
    return mask_predict(
        predict,
        start,
        lengths,
        Passes(passes),
        Shortcuts(**shortcuts),
        99,
        revise=revise,
        blank=blank,
    ), inputs


def test_the_least_confident_are_masked_again_and_the_rest_keep_their_scores():
    answers = [
        ([10, 11, 12, 13], [-0.1, -0.9, -0.5, -0.3]),
        ([21, 22], [-0.2, -0.05]),
        ([33], [-0.4]),
    ]
    result, inputs = scripted(answers, [4], 3)
    assert inputs == [[[99, 99, 99, 99]], [[10, 99, 99, 13]], [[10, 21, 22, 99]]]
    assert result.history[:, 0].tolist() == [[10, 11, 12, 13], [10, 21, 22, 13], [10, 21, 22, 33]]
    assert result.log_probs[-1, 0].tolist() == pytest.approx([-0.1, -0.2, -0.05, -0.4])


def test_revision_renews_the_visible_tokens_and_their_scores():
    answers = [
        ([10, 11, 12], [-0.1, -0.9, -0.5]),
        ([20, 21, 22], [-0.8, -0.2, -0.3]),
        ([30, 21, 32], [-0.4, -0.1, -0.1]),
    ]
    result, inputs = scripted(answers, [3], 3, revise=True)
    assert inputs[1:] == [[[10, 99, 99]], [[99, 21, 22]]]
    assert (result.history[-1].tolist(), result.scores.item()) == (
        [[30, 21, 32]],
        pytest.approx(-0.2),
    )


@pytest.mark.parametrize(
    ("slots", "expected"),
    [
        # Masked and unsure: w is a word, b a blank. Masked and sure: W, B. Visible and weakest: v.
        ("wwwWww", ".xx..x"),
        ("bwbwBbb", "x.xx.xx"),
        ("wwvww", ".x..x"),
        ("WwBv", "...x"),
        ("WwB", ".x."),
        ("WbbW", ".xx."),
    ],
)
def test_each_run_of_unsure_slots_settles_its_first_word(slots, expected):
    def row(value):
        return torch.tensor([[value(slot) for slot in slots]])

    probs = row(lambda slot: 0.1 if slot == "v" else 0.71 if slot.isupper() else 0.69)
    masked, words = row(lambda slot: slot != "v"), row(lambda slot: slot not in "bB")
    found = still_open(masked, probs.log(), words, torch.ones_like(masked))
    assert "".join(".x"[one] for one in found[0].tolist()) == expected


def test_a_threshold_says_which_slots_are_sure():
    # 11 and 12 have 0.55, which is enough. So no run is left, and the weakest is masked again.
    answers = [([10, 11, 12], [-1.0, -0.6, -0.6]), ([20, 11, 12], [-0.1, -0.6, -0.6])]
    result, inputs = scripted(answers, [3], 10, revise=True, blank=0, threshold=0.5)
    assert (inputs[1:], result.passes.tolist()) == ([[[99, 11, 12]]], [2])


def test_hard_phrases_grow_side_by_side():
    sure, unsure = -0.1, -1.0
    answers = [
        ([10, 11, 12, 13, 0, 14, 15], [unsure, unsure, unsure, sure, unsure, unsure, unsure]),
        ([10, 21, 22, 13, 0, 14, 25], [unsure, unsure, unsure, sure, sure, sure, sure]),
        ([10, 21, 32, 13, 0, 14, 25], 7 * [sure]),
    ]
    result, inputs = scripted(answers, [7], 3, revise=True, blank=0)
    assert inputs[1:] == [[[10, 99, 99, 13, 99, 14, 99]], [[10, 21, 99, 13, 0, 14, 25]]]
    assert result.history[-1].tolist() == [[10, 21, 32, 13, 0, 14, 25]]


@pytest.mark.parametrize(("skip_idle", "calls"), [(True, 2), (False, 5)])
def test_a_pass_whose_input_is_the_last_ones_is_skipped(skip_idle, calls):
    answers = [([10, 11], [-0.1, -0.9])] + 4 * [([21], [-0.5])]
    result, inputs = scripted(answers, [2], 5, skip_idle=skip_idle)
    assert (len(inputs), result.history[-1].tolist()) == (calls, [[10, 21]])
    assert result.passes.tolist() == [5]


def test_a_threshold_spares_confident_tokens_and_ends_early():
    answers = [([10, 11, 12, 13], [-0.1, -0.9, -0.5, -0.3]), ([21], [-0.6])]
    result, inputs = scripted(answers, [4], 10, threshold=0.5)  # log 0.5 is -0.69
    assert inputs[1:] == [[[10, 99, 12, 13]]]
    assert result.passes.tolist() == [2]


def test_the_weaker_of_two_repeats_is_masked_before_a_less_confident_token():
    answers = [([10, 11, 11], [-0.9, -0.1, -0.2]), ([22], [-0.3])]
    assert scripted(answers, [3], 2)[1][1] == [[99, 11, 11]]
    assert scripted(answers, [3], 2, repeats_first=True, threshold=0.5)[1][1] == [[10, 11, 99]]


def test_pruning_drops_only_a_candidate_that_trails_by_more_than_the_margin():
    first = ([10, 11, 12, 13, 14, 15], [-0.1, -0.3, -0.2, -0.4, -0.5, -0.7])
    result, _ = scripted([first, ([21, 23], [-0.1, -0.1])], [2, 2, 2], 2, prune=0.25)
    assert result.scores[0].tolist() == pytest.approx([-0.1, -0.15, -torch.inf])
    assert result.passes.tolist() == [2, 2, 1]


def test_likeliest_lengths_stay_in_range():
    scores = torch.tensor([0.0, 9, 1, 3, 2, 8]).repeat(2, 1)
    lengths = candidate_lengths(scores, 3, torch.tensor([2, 2]), torch.tensor([5, 3]), None)
    assert lengths.tolist() == [[5, 3, 4], [3, 2, 0]]


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        (Sampling(), [0.1, 0, 0.5, 0.25, 0.15]),
        (Sampling(top_k=2), [0, 0, 2 / 3, 1 / 3, 0]),
        (Sampling(top_k=9), [0.1, 0, 0.5, 0.25, 0.15]),
        (Sampling(top_p=0.8), [0, 0, 5 / 9, 2.5 / 9, 1.5 / 9]),
        (Sampling(top_p=0.01), [0, 0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_probabilities_that_it_keeps(sampling, shares):
    log_probs = torch.tensor([1, 0, 5, 2.5, 1.5]).log().expand(20_000, -1)
    found = sampling.draw(log_probs).bincount(minlength=5) / 20_000
    assert found.tolist() == pytest.approx(shares, abs=0.012)
    assert found.eq(0).tolist() == [share == 0 for share in shares]
