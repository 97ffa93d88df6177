"""Translations kept on disk a chunk at a time, so that a killed run loses little."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cmlm_plugin.errors import UsageError

Sentences = list[list[int]]


class SavedChunks:
    """A chunk is named by its inputs and the settings, so a changed run never reuses one."""

    def __init__(self, folder: Path, settings: str) -> None:
        self.folder = folder
        self.settings = settings
        self.reused = 0  # sentences

    def get(self, sources: Sentences, translate: Callable[[Sentences], Sentences]) -> Sentences:
        digest = hashlib.sha256(json.dumps([self.settings, sources]).encode()).hexdigest()
        path = self.folder / f"{digest}.json"
        if path.exists():
            self.reused += len(sources)
            return json.loads(path.read_bytes())
        translations, draft = translate(sources), path.with_suffix(".part")
        draft.write_text(json.dumps(translations))
        draft.replace(path)
        return translations


@contextmanager
def saved_chunks(folder: Path, settings: str) -> Iterator[SavedChunks]:
    """The folder is removed once the block succeeds."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"another run is using {folder}. Wait for it, or stop it.") from None
    with lock:
        yield SavedChunks(folder, settings)
        shutil.rmtree(folder, ignore_errors=True)  # Windows keeps the open lock
