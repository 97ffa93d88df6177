"""Running the real commands quickly: each is forked from a process that has imported fairseq."""

import json
import multiprocessing
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["fairseq_cli.train", "torch._dynamo", "commands"])

PLUGIN = "--user-dir cmlm_plugin"
SMALL = """--arch cmlm_tiny --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 64
    --encoder-ffn-embed-dim 128 --share-all-embeddings --max-source-positions 64
    --max-target-positions 64"""
TRAINING = f"""{PLUGIN} --criterion cmlm_loss {SMALL} --dropout 0 --optimizer muon --lr 8e-3
    --clip-norm 1 --lr-scheduler trapezoid --warmup-updates 20 --max-tokens 1024 --num-workers 0
    --log-format json"""
OBJECTIVE = "--ctc-stretch 1.5 --glancing 0.25 --correction 0.3"


@dataclass
class Result:
    status: int
    out: str
    err: str

    def field(self, letter):
        """fairseq's output lines of one kind, as {sentence number: [last column, ...]}."""
        found = {}
        for number, text in re.findall(rf"^{letter}-(\d+)(?:_\d+)?\t(.*)$", self.out, re.M):
            found.setdefault(int(number), []).append(text.rpartition("\t")[2])
        return dict(sorted(found.items()))

    def logged(self, tag):
        """The records of a JSON log."""
        return [json.loads(text) for text in re.findall(rf"\| {tag} \| ({{.*)", self.out)]

    def best(self, letter):
        return [texts[0] for texts in self.field(letter).values()]


def _child(argv, folder):
    multiprocessing.set_start_method(None, force=True)  # the platform's own, for data workers
    os.chdir(folder)
    os.dup2(os.open("in", os.O_RDONLY), 0)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0, encoding="utf-8")
    sys.argv = argv
    (command,) = entry_points(group="console_scripts", name=argv[0])
    try:
        command.load()()
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def attempt(*parts, stdin="", meanwhile=lambda process: None):
    """A string is split at spaces; a path or a list is passed as it is."""
    argv = []
    for part in parts:
        words = (
            part.split() if isinstance(part, str) else part if isinstance(part, list) else [part]
        )
        argv += map(str, words)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        process = FORKS.Process(target=_child, args=(argv, folder))
        process.start()
        meanwhile(process)
        process.join()
        return Result(
            process.exitcode, *(Path(folder, name).read_text() for name in ("out", "err"))
        )


def run(*parts, stdin=""):
    result = attempt(*parts, stdin=stdin)
    assert result.status == 0, result.err
    return result


def refusal(*parts, stdin=""):
    """The one-line error that the command must end with."""
    result = attempt(*parts, stdin=stdin)
    assert result.status != 0
    assert "Traceback" not in result.err, result.err
    last_line = result.err.splitlines()[-1]
    assert "error: " in last_line
    return last_line


def train(data, save_dir, *flags, task="cmlm", device="--cpu", using=run):
    common = f"--task {task} {TRAINING} {device}"
    return using("fairseq-train", data, common, "--save-dir", save_dir, *flags)


def generate(data, model, *flags, using=run):
    return using("fairseq-generate", data, PLUGIN, "--task cmlm --path", model / "model.pt", *flags)


def interactive(model, *flags, stdin, task="cmlm -s de -t en", using=run):
    return using(
        *("fairseq-interactive", model, PLUGIN, f"--task {task} --path", model / "model.pt"),
        *("--bpe sentencepiece --sentencepiece-model", model / "sentencepiece.bpe.model", *flags),
        stdin=stdin,
    )
