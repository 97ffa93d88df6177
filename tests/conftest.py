"""One synthetic corpus, and models that are trained on it once for all the tests."""

import fcntl
import os

import pytest
import torch
from commands import OBJECTIVE, run, train
from synthetic_corpus import write_corpus

# The tests run side by side, one to a core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["packed", "fixed shapes"])
def either_layout(request, monkeypatch):
    """Runs a test a second time on the code path of a GPU."""
    fixed = request.param == "fixed shapes"
    monkeypatch.setattr("cmlm_plugin.modules.hardware.wants_fixed_shapes", lambda device: fixed)


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """The first of pytest's workers to ask for a folder fills it, and the others wait."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def folder(name, fill):
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (shared / name).exists():
                fill(shared / name)
        return shared / name

    return folder


@pytest.fixture(scope="session")
def raw(once):
    return once("raw", lambda folder: write_corpus(folder, train=6000, held_out=60))


def prepared(raw, *flags, **splits):
    files = [[f"--{name}", raw / f"{one}.de", raw / f"{one}.en"] for name, one in splits.items()]
    return lambda folder: run("cmlm prepare -s de -t en", *flags, *files, "--out", folder)


@pytest.fixture(scope="session")
def data(raw, once):
    splits = {split: split for split in ("train", "valid", "test")}
    return once("with a space", prepared(raw, "--vocab-size 600", **splits))


@pytest.fixture(scope="session")
def small(raw, data, once):
    """The 60 test pairs as training data."""
    given = ["--sentencepiece-model", data / "sentencepiece.bpe.model"]
    return once("small", prepared(raw, given, train="test", valid="valid"))


def trained(data, *flags, task="cmlm"):
    """The run's checkpoints lie beside the model folder."""

    def fill(folder):
        train(data, folder / "checkpoints", *flags, task=task)
        run("cmlm average", folder / "checkpoints", "--last 1 --out", folder / "model")

    return fill


@pytest.fixture(scope="session")
def model(data, once):
    return once("cmlm", trained(data, "--max-update 600")) / "model"


@pytest.fixture(scope="session")
def causal_model(data, once):
    return once("causal", trained(data, "--max-update 500 --left-to-right")) / "model"


@pytest.fixture(scope="session")
def student(data, causal_model, once):
    start = ["--finetune-from-model", causal_model / "model.pt"]
    return once("student", trained(data, OBJECTIVE, start, "--max-update 300")) / "model"


@pytest.fixture(scope="session")
def pretrained(data, once):
    return once("mass", trained(data, "--max-update 250", task="mass")) / "model"


@pytest.fixture(scope="session")
def sources(raw):
    return (raw / "test.de").read_text()
