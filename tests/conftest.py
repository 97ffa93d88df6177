"""One synthetic corpus, and models that are trained on it once for all the tests."""

import pytest
import torch
from commands import run, train
from synthetic_corpus import write_corpus


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    write_corpus(folder, train=6000, held_out=60)
    return folder


@pytest.fixture(scope="session")
def data(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "with a space"
    splits = [
        [f"--{split}", raw / f"{split}.de", raw / f"{split}.en"]
        for split in ("train", "valid", "test")
    ]
    run("cmlm prepare -s de -t en --vocab-size 600", *splits, "--out", folder)
    return folder


def trained(data, folder, *flags, task="cmlm"):
    """The model folder. The run's checkpoints lie beside it."""
    train(data, folder / "checkpoints", *flags, task=task)
    run("cmlm average", folder / "checkpoints", "--last 1 --out", folder / "model")
    return folder / "model"


@pytest.fixture(scope="session")
def model(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("cmlm"), "--max-update 600")


@pytest.fixture(scope="session")
def causal_model(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("causal"), "--max-update 500 --left-to-right")


@pytest.fixture(scope="session")
def pretrained(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("mass"), "--max-update 250", task="mass")


@pytest.fixture(scope="session")
def sources(raw):
    return (raw / "test.de").read_text()


@pytest.fixture(params=["packed", "fixed shapes"])
def either_layout(request, monkeypatch):
    """Runs a test a second time on the code path of a GPU."""
    fixed = request.param == "fixed shapes"
    monkeypatch.setattr("cmlm_plugin.modules.hardware.wants_fixed_shapes", lambda device: fixed)
