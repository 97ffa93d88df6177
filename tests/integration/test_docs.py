"""The commands in the README and the tutorial, as written but for the length of training."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run

from cmlm_plugin import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(text, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.S)
    assert blocks
    for language, code in blocks:
        code = re.sub(r"--max-update \d+", "--max-update 15 --warmup-updates 1", code)
        shell = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*shell, "-c", code], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stderr


def test_the_readme(raw, tmp_path):
    folder = shutil.copytree(raw, tmp_path / "work")
    follow((ROOT / "README.md").read_text().partition("## From text to translations")[2], folder)
    assert (folder / "output.en").read_text().count("\n") == 60


def test_the_tutorial(raw, tmp_path):
    for split in ("train", "valid", "test"):
        sides = (
            (raw / f"{split}.{language}").read_text().splitlines() for language in ("de", "en")
        )
        pairs = list(zip(*sides, strict=True))[: 6000 if split == "train" else 8]
        (tmp_path / f"{split}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    text = (ROOT / "docs" / "tutorial.md").read_text()
    follow(re.sub(r"--vocab-size \d+", "--vocab-size 600", text), tmp_path)
    assert (tmp_path / "output.en").read_text().count("\n") == 8
    assert "<svg" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("subcommand", cli.SUBCOMMANDS)
def test_the_manual_names_every_flag_of_a_subcommand(subcommand):
    flags = {
        *re.findall(
            r"--[a-z][\w-]+\w(?![\w-])", run("cmlm", subcommand, "--help").out.partition("\n\n")[0]
        )
    }
    manual = "".join(page.read_text() for page in PAGES)
    assert flags
    assert {flag for flag in flags if not re.search(flag + r"(?![\w-])", manual)} == set()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
                ]
