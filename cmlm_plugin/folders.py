"""Output folders, and the names of the files that data folders and model folders share."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cmlm_plugin.checkpoints.loading import load_checkpoint
from cmlm_plugin.errors import UsageError

MODEL_FILE = "model.pt"
SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
TAKEN = "{} already exists. Remove it or choose another --out."
# As in train.de-en.de.bin. Monolingual text from fairseq-preprocess is train.de-None.de.bin.
PAIR_FILE = re.compile(r"[^.]+\.(\w+)-(?!None\.)(\w+)\.")


def dictionary_file(language: str) -> str:
    return f"dict.{language}.txt"


def existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise UsageError(f"{path} is not a folder. Give the one that cmlm prepare wrote.")
    return path


def language_pair(folder: Path, source: str | None, target: str | None) -> tuple[str, str]:
    """The two languages. The folder supplies any that is not given."""
    if source is None or target is None:
        first, second = _stored_pair(folder)
        if source == second or target == first:
            first, second = second, first
        source, target = source or first, target or second
    for language in (source, target):
        if not (folder / dictionary_file(language)).exists():
            raise UsageError(f"{folder} has no {dictionary_file(language)}. Check -s and -t.")
    return source, target


def _stored_pair(folder: Path) -> tuple[str, ...]:
    pairs = {name.groups() for path in folder.iterdir() if (name := PAIR_FILE.match(path.name))}
    if not pairs and (folder / MODEL_FILE).exists():
        cfg = load_checkpoint(folder / MODEL_FILE)["cfg"]
        task, model = cfg["task"], cfg["model"]
        if task["_name"] != "cmlm":
            raise UsageError(f"this model needs --task {task['_name']}.")
        return task["source_lang"] or model["encoder_lang"], task["target_lang"] or model[
            "decoder_lang"
        ]
    if len(pairs) != 1:
        raise UsageError(f"{folder} does not tell the languages. Give -s SRC and -t TGT.")
    return pairs.pop()


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """What is made at the yielded path appears at `path` whole or not at all."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        # A child of the temporary folder gets ordinary permissions.
        draft = Path(scratch, "draft")
        yield draft
        draft.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It replaces nothing but an empty one."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(TAKEN.format(path))
    with _drafting(path) as draft:
        draft.mkdir()
        yield draft


def new_file(path: Path) -> AbstractContextManager[Path]:
    if path.exists():
        raise UsageError(TAKEN.format(path))
    return _drafting(path)
