"""The import hook, seen from fresh interpreters."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import PLUGIN, SMALL, TRAINING, run

from cmlm_boot import command


def python(code):
    done = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_hook_imports_nothing_until_fairseq_is_wanted():
    done = python("import sys; print([m for m in sys.modules if 'cmlm_' in m and '__' not in m])")
    assert done.stdout.strip() == "['cmlm_boot']"


def test_fairseq_imports_without_torchscript_and_leaves_no_trace():
    done = python(
        "import dataclasses, sys, torch, warnings\n"
        "vars(torch.jit).pop('script', None)\n"
        "stock = dataclasses.dataclass\n"
        "import fairseq\n"
        "print(stock is dataclasses.dataclass, hasattr(torch.jit, 'script'))\n"
        "print('cmlm_plugin' in sys.modules)\n"
        "warnings.warn('this one matters')"
    )
    assert done.stdout.split() == ["True", "False", "False"]
    assert re.findall(r"\w+Warning: .*", done.stderr) == ["UserWarning: this one matters"]


def test_the_real_commands_find_the_plugin_from_any_folder_without_noise(data, tmp_path):
    def screen(name, flags):
        argv = [Path(sys.executable).with_name(name), data, "--task", "cmlm", *flags.split()]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    output = screen("fairseq-train", f"{TRAINING} --max-update 1")
    output += screen(
        "fairseq-generate", f"{PLUGIN}/ --path checkpoints/checkpoint_last.pt --beam 1"
    )
    assert "Translated 60 sentences" in output
    assert "Warning" not in output
    assert "install tensorboardX" not in output


def test_a_stock_transformer_trains_and_decodes(data, tmp_path):
    size = SMALL.replace("cmlm_tiny", "transformer")
    bleu = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1, "max_len_b": 3}']
    flags = "--optimizer adam --max-tokens 500 --max-update 1 --num-workers 0 --save-dir"
    run("fairseq-train", data, size, bleu, flags, tmp_path)
    result = run("fairseq-generate", data, "--max-len-b 3 --path", tmp_path / "checkpoint_last.pt")
    assert len(result.best("H")) == 60


def test_without_fairseq_cmlm_prints_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fairseq", None)
    with pytest.raises(SystemExit, match=r"pip install --no-deps fairseq==0\.12\.2"):
        command.main()
