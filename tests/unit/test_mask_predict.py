import pytest
import torch

from cmlm_plugin.decoding.mask_predict import likeliest_lengths, mask_predict
from cmlm_plugin.decoding.schedule import Passes, mask_counts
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


def test_the_least_confident_are_masked_again_and_the_rest_keep_their_scores():
    answers = iter(
        [
            ([10, 11, 12, 13], [-0.1, -0.9, -0.5, -0.3]),
            ([21, 22], [-0.2, -0.05]),
            ([33], [-0.4]),
        ]
    )
    inputs = []

    def predict(tokens, wanted):
        inputs.append(tokens[0, :4].tolist())
        return tuple(map(torch.tensor, next(answers)))

    present = torch.tensor([[True, True, True, True, False]])
    result = mask_predict(predict, present, torch.tensor([3]), mask=99)
    assert inputs == [[99, 99, 99, 99], [10, 99, 99, 13], [10, 21, 22, 99]]
    assert [draft[0, :4].tolist() for draft in result.history] == [
        [10, 11, 12, 13],
        [10, 21, 22, 13],
        [10, 21, 22, 33],
    ]
    assert result.log_probs[0].tolist() == pytest.approx([-0.1, -0.2, -0.05, -0.4, 0])


def test_likeliest_lengths_stay_in_range():
    scores = torch.tensor([0.0, 9, 1, 3, 2, 8]).repeat(2, 1)
    lengths, real = likeliest_lengths(scores, 3, shortest=2, longest=torch.tensor([5, 3]))
    assert lengths.tolist() == [[5, 3, 4], [3, 2, 3]]
    assert real.tolist() == [[True, True, True], [True, True, False]]
