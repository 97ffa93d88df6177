"""Output folders, and the names of the files that data folders and model folders share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cmlm_plugin.errors import UsageError

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"


def dictionary_file(language: str) -> str:
    return f"dict.{language}.txt"


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `path` whole or not at all, and replaces nothing."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} already exists. Remove it or choose another --out.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        # A child of the temporary folder gets ordinary permissions.
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        draft.replace(path)
