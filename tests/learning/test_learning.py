"""The models must learn the synthetic language, on sentences that they have not seen."""

from commands import run, train
from score_synthetic import score


def scores(raw, sources, model, flags=""):
    translations = run("cmlm translate", model, flags, stdin=sources).out.splitlines()
    return score(translations, raw / "test.answers")


def test_a_cmlm_learns_and_more_passes_help(raw, sources, model):
    _, right_at_once = scores(raw, sources, model, "--iterations 1")
    bleu, right = scores(raw, sources, model, "--iterations 10")
    assert bleu > 80
    assert right > right_at_once + 10


def test_a_left_to_right_model_learns(raw, sources, causal_model):
    bleu, _ = scores(raw, sources, causal_model)
    assert bleu > 80


def test_pre_training_gives_a_head_start(data, pretrained, tmp_path):
    def loss(name, *flags):
        (*_, last) = train(data, tmp_path / name, "--max-update 40", *flags).logged("valid")
        return float(last["valid_nll_loss"])

    assert loss("tuned", "--finetune-from-model", pretrained / "model.pt") < loss("scratch") - 0.2
