import pytest
import torch
from networks import EOS, MASK, PAD, network, predict

from cmlm_plugin.errors import UsageError
from cmlm_plugin.modules.mistakes import Exercise, with_glances, with_guesses

TARGET = torch.tensor([[4, 5, 6, 7, EOS], [8, 9, EOS, PAD, PAD], [4, 5, 6, EOS, PAD]])
GUESSES = torch.tensor([[9, 9, 9, 9, 9], [8, 9, EOS, 0, 0], [5, 6, 7, EOS, 0]])  # 5, 0, 3 errors
INPUTS = torch.tensor([[4, MASK, 6, 7, EOS], [MASK, MASK, EOS, PAD, PAD], [4, 5, 6, MASK, PAD]])
PLAIN, PRESENT = Exercise(INPUTS, INPUTS == MASK), TARGET != PAD
SOURCE = [[5, 6, EOS], [PAD, 7, EOS], [8, 9, EOS]]


def test_a_glance_reveals_one_right_token_for_two_errors_at_any_place():
    draws = [with_glances(PLAIN, TARGET, GUESSES, PRESENT, share=1, mask=MASK) for _ in range(50)]
    for inputs, counted in draws:
        assert counted.sum(dim=1).tolist() == [5 - 2, 3 - 0, 4 - 1]
        assert inputs.equal(TARGET.masked_fill(counted, MASK))
    ever_revealed = ~torch.stack([one.counted for one in draws]).all(dim=0)
    assert ever_revealed[0].all()


def test_guesses_replace_only_visible_tokens_and_are_counted():
    inputs, counted = with_guesses(PLAIN, GUESSES, PRESENT, rate=1)
    assert inputs.tolist() == [
        [9, MASK, 9, 9, 9],
        [MASK, MASK, EOS, PAD, PAD],
        [5, 6, 7, MASK, PAD],
    ]
    assert counted.equal(PRESENT)


@pytest.mark.parametrize("share", [0, 0.3])
def test_the_shares_are_of_sentences_and_of_visible_tokens(share):
    inputs, counted, target, guesses, present = (
        grid[:1].expand(4000, -1) for grid in (*PLAIN, TARGET, GUESSES, PRESENT)
    )
    plain = Exercise(inputs, counted)
    glanced = with_glances(plain, target, guesses, present, share=share, mask=MASK)
    assert glanced.inputs.ne(inputs).any(dim=1).float().mean() == pytest.approx(share, abs=0.02)
    guessed = with_guesses(plain, guesses, present, rate=share)
    assert guessed.inputs.eq(9).sum() / (4 * 4000) == pytest.approx(share, abs=0.02)
    assert guessed.counted.equal(counted | guessed.inputs.eq(9))


@pytest.mark.usefixtures("either_layout")
def test_the_guesses_are_those_of_a_fully_masked_pass_and_only_training_uses_them():
    model = network(correction=1, dropout=0)
    first_pass = predict(model, SOURCE, TARGET.masked_fill(PRESENT, MASK)).logits.argmax(dim=1)
    guesses = TARGET.masked_scatter(PRESENT, first_pass)
    inputs = []
    model.decoder.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))

    assert predict(model, SOURCE, INPUTS, target=TARGET).places.tolist() == [1, 5, 6, 13]
    assert len(predict(model.train(), SOURCE, INPUTS, target=TARGET).places) == 12
    assert inputs[0].equal(INPUTS)
    assert inputs[-1].equal(guesses.masked_fill(PLAIN.counted, MASK))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"glancing": 0.5, "left_to_right": True}, "--glancing needs --task cmlm without"),
        ({"correction": 0.5, "trained_by": "mass"}, "--correction needs --task cmlm"),
        ({"ctc_stretch": 2, "left_to_right": True}, "--ctc-stretch needs --task cmlm"),
        ({"ctc_stretch": 1}, "above 1"),
        ({"correction": 1.5}, "at most 1"),
        ({"glancing": 1, "correction": 0.3}, "no sentence"),
    ],
)
def test_an_objective_that_cannot_apply_is_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        network(**flags)
