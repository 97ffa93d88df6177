"""Finding the binarised corpora of a pre-training run."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmlm_plugin.data.token_stream import Passages, TokenStream
from cmlm_plugin.errors import UsageError

logger = logging.getLogger(__name__)

# The language of data that was binarised without one, as train.bin and dict.txt.
UNNAMED = "text"


@dataclass(frozen=True)
class Side:
    language: str
    stream: TokenStream
    passages: Passages


@dataclass(frozen=True)
class Corpus:
    """Text whose spans are predicted, when both sides are one object, or else sentence pairs."""

    source: Side
    target: Side

    @property
    def monolingual(self) -> bool:
        return self.source is self.target

    def __len__(self) -> int:
        return len(self.source.passages.starts)


def find_text(folder: Path, split: str, language: str) -> str | None:
    """The prefix of a language's text. Failing text of its own, its side of a parallel corpus."""
    own = [split] if language == UNNAMED else []
    own += [f"{split}.{language}", f"{split}.{language}-None.{language}"]
    for name in own:
        if (folder / f"{name}.idx").exists():
            return str(folder / name)
    sides = sorted(folder.glob(f"{split}.*-*.{language}.idx"))
    if len(sides) > 1:
        raise UsageError(
            f"both {sides[0]} and {sides[1].name} hold {language} text. "
            f"Binarise the text to use as {split}.{language}."
        )
    return str(sides[0].with_suffix("")) if sides else None


def load_text(prefix: str, language: str, *, longest: int, documents: bool) -> Corpus:
    stream = TokenStream(prefix)
    lines = stream.lines()
    wholes = lines.join_documents() if documents else lines
    passages = wholes.cut(longest)
    logger.info(
        f"{prefix}: {len(lines.lengths):,} lines, {np.sum(lines.lengths == 0):,} empty (skipped), "
        f"{np.sum(lines.lengths == 1):,} of one token, {np.sum(wholes.lengths > longest):,} cut "
        f"for length; {len(passages.lengths):,} examples"
    )
    if not len(passages.lengths):
        raise UsageError(f"{prefix} holds no text.")
    side = Side(language, stream, passages)
    return Corpus(side, side)


def load_pairs(folder: Path, split: str, source: str, target: str, *, longest: int) -> Corpus:
    names = [f"{split}.{source}-{target}", f"{split}.{target}-{source}"]
    name = next((name for name in names if (folder / f"{name}.{target}.idx").exists()), None)
    if name is None:
        raise UsageError(f"--mass-pairs needs {names[0]}.* or {names[1]}.* in {folder}.")
    streams = [TokenStream(f"{folder / name}.{language}") for language in (source, target)]
    sources, targets = (stream.lines() for stream in streams)
    if len(sources.lengths) != len(targets.lengths):
        raise UsageError(
            f"{folder / name} has {len(sources.lengths):,} {source} lines "
            f"but {len(targets.lengths):,} {target} lines."
        )
    lengths = np.stack([sources.lengths, targets.lengths])
    usable = (lengths.min(axis=0) > 0) & (lengths.max(axis=0) <= longest)
    logger.info(
        f"{folder / name}: {usable.sum():,} {source}-{target} pairs, "
        f"{np.sum(~usable):,} more skipped as empty or too long"
    )
    return Corpus(
        Side(source, streams[0], sources.select(usable)),
        Side(target, streams[1], targets.select(usable)),
    )
