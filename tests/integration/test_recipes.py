import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import cmlm_plugin

ROOT = Path(__file__).parents[2]


def shell(*command, **settings):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | {name: str(value) for name, value in settings.items()}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def test_the_corpus_recipe_downloads_trains_scores_and_refuses_other_settings(raw, tmp_path):
    published = tmp_path / "publisher" / "task1" / "raw"
    published.mkdir(parents=True)
    for ours, theirs in {"train": "train", "valid": "val", "test": "test_2016_flickr"}.items():
        for language in ("de", "en"):
            text = (raw / f"{ours}.{language}").read_bytes()
            (published / f"{theirs}.{language}.gz").write_bytes(gzip.compress(text))
    run = tmp_path / "my run"
    settings = {"MULTI30K_URL": (tmp_path / "publisher").as_uri(), "RUN": run, "DATA": ""}

    recipe = ["examples/multi30k.sh", "--max-target-positions", "64", "--encoder-embed-dim", "32"]
    done = shell(*recipe, VOCAB_SIZE=300, UPDATES=2, **settings)
    assert done.returncode == 0, done.stderr
    assert re.search(r"--iterations 10 --beam 5 +\d+\.\d", done.stdout)
    assert (run / "test.iterations4beam2.en").read_text().count("\n") == 60

    again = shell(*recipe, VOCAB_SIZE=400, UPDATES=2, **settings)
    assert again.returncode == 1
    assert "other data or settings" in again.stderr


def test_a_folder_without_a_corpus_is_named(tmp_path):
    done = shell("examples/multi30k.sh", DATA=tmp_path, RUN=tmp_path / "run")
    assert done.returncode == 1
    assert f"{tmp_path} needs train.de and train.en" in done.stderr


def test_make_asks_for_a_compiler_before_it_installs_anything():
    done = shell("make", "--always-make", ".venv/ready", "CXX=no-such-compiler", "PYTHON=false")
    assert "needs a C++ compiler" in done.stderr
    assert "venv" not in done.stdout


def test_the_mass_recipe_leaves_two_scored_translators(raw, tmp_path):
    sizes = ["--max-source-positions", "64", "--max-target-positions", "64"]
    updates = {"UPDATES": 1, "TUNING_UPDATES": 1, "SCRATCH_UPDATES": 1}
    folders = {"DATA": raw, "MONO": raw, "RUN": tmp_path / "my run"}
    done = shell("examples/mass.sh", *sizes, PAIR_COUNT=50, VOCAB_SIZE=300, **updates, **folders)
    assert done.returncode == 0, done.stderr
    assert "train: 50 pairs" in done.stderr
    assert re.search(r"scratch +\d+\.\d\n +pretrained +\d+\.\d", done.stdout)
    assert "Loaded checkpoint" in (tmp_path / "my run" / "pretrained" / "train.log").read_text()


def test_the_best_recipe_compares_a_student_with_its_teacher(raw, tmp_path):
    sizes = ["--max-source-positions", "64", "--max-target-positions", "64"]
    recipe = ["examples/multi30k_best.sh", *sizes, "--encoder-embed-dim", "32"]
    corpus, run = tmp_path / "corpus", tmp_path / "my run"
    corpus.mkdir()
    for language in ("de", "en"):
        lines = (raw / f"train.{language}").read_text().splitlines(keepends=True)
        for split, count in {"train": 100, "valid": 3, "test": 5}.items():
            (corpus / f"{split}.{language}").write_text("".join(lines[:count]))
    (tmp_path / "more").write_text("Der Hund sieht die Katze heute.\n")
    settings = {"DATA": corpus, "RUN": run, "VOCAB_SIZE": 300, "DISTILL_FLAGS": "--keep-real"}
    settings |= {"TEACHER_UPDATES": 1, "STUDENT_UPDATES": 2, "STUDENT_FLAGS": "--ctc-stretch 2"}

    done = shell(*recipe, MONO=tmp_path / "more", **settings)
    assert done.returncode == 0, done.stderr
    assert "(201 training pairs)" in done.stderr
    assert "(p = " in done.stdout
    assert "Loaded checkpoint" in (run / "student" / "train.log").read_text()
    assert cmlm_plugin.load(run / "student" / "model").model.objective.stretch == 2

    assert "other data or settings" in shell(*recipe, MONO="", **settings).stderr
    assert "neither a file nor a folder" in shell(*recipe, MONO=tmp_path, **settings).stderr
