import os
import shutil
from pathlib import Path

import pytest
import torch
from commands import refusal, run

KEY = "decoder.layers.0.feed_forward.block.widen.weight"


@pytest.fixture
def checkpoints(model, tmp_path):
    """Four checkpoints in which one matrix is 1, 2, 4 and 8, and a second name for the last."""
    folder = tmp_path / "checkpoints"
    folder.mkdir()
    checkpoint = torch.load(model.parent / "checkpoints" / "checkpoint_last.pt")
    for updates, value, loss in [(9, 1, 3.0), (10, 2, 1.0), (11, 4, 2.0), (12, 8, 4.0)]:
        checkpoint["model"][KEY].fill_(value)
        checkpoint["optimizer_history"][-1]["num_updates"] = updates
        checkpoint["extra_state"]["val_loss"] = loss
        torch.save(checkpoint, folder / f"checkpoint{updates}.pt")
    shutil.copyfile(folder / "checkpoint12.pt", folder / "checkpoint_last.pt")
    return folder


@pytest.mark.parametrize(("choice", "mean"), [("--last 2", 6), ("--best 2", 3), ("--last 4", 3.75)])
def test_the_mean_of_the_chosen(checkpoints, tmp_path, choice, mean):
    run("cmlm average", checkpoints, choice, "--out", tmp_path / "model")
    assert torch.load(tmp_path / "model" / "model.pt")["model"][KEY].unique().tolist() == [mean]


def test_a_model_folder_is_small_and_names_no_local_path(model, tmp_path_factory):
    names = ["dict.de.txt", "dict.en.txt", "model.pt", "sentencepiece.bpe.model"]
    assert sorted(path.name for path in model.iterdir()) == names
    for name in names:
        assert bytes(tmp_path_factory.getbasetemp()) not in (model / name).read_bytes()
    saved = torch.load(model / "model.pt")
    assert "last_optimizer_state" not in saved
    weights = saved["model"]
    assert weights["encoder.embed_tokens.weight"].is_set_to(weights["decoder.embed_tokens.weight"])


def test_checkpoints_survive_the_arithmetic_of_fairseqs_own_script(model, sources, tmp_path):
    """It sums every entry, divides floats, and floor-divides integers."""
    copy = shutil.copytree(model, tmp_path / "copy")
    state = torch.load(model.parent / "checkpoints" / "checkpoint_last.pt")
    state["model"] = {
        key: (4 * value) / 4 if value.is_floating_point() else (4 * value) // 4
        for key, value in state["model"].items()
    }
    torch.save(state, copy / "model.pt")
    averaged, original = (run("cmlm translate", one, stdin=sources).out for one in (copy, model))
    assert averaged == original


def test_too_few_checkpoints(checkpoints, tmp_path):
    assert "there are 4" in refusal("cmlm average", checkpoints, "--last 5 --out", tmp_path / "m")


def test_a_cut_checkpoint_is_named(checkpoints, tmp_path):
    os.truncate(checkpoints / "checkpoint9.pt", 5000)
    message = refusal("cmlm average", checkpoints, "--last 1 --out", tmp_path / "m")
    assert "checkpoint9.pt is not a checkpoint, or is cut short" in message


def test_loading_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"model": Touch()}, tmp_path / "model.pt")
    assert "more than tensors" in refusal("cmlm translate", tmp_path)
    assert not (tmp_path / "touched").exists()


def test_format_1_keeps_opening():
    folder = Path(__file__).parents[1] / "format_1"
    result = run("cmlm translate", folder, stdin=(folder / "input.de").read_text())
    assert result.out == (folder / "expected.en").read_text()
