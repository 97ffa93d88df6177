"""Segmenting clean text and handing it to fairseq-preprocess."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairseq import options
from fairseq_cli import preprocess
from sentencepiece import SentencePieceProcessor

from cmlm_plugin.data import subwords
from cmlm_plugin.data.text import read_lines
from cmlm_plugin.data.unknowns import LINES_CHECKED, UnknownWatch


@dataclass(frozen=True)
class Texts:
    """Scratch files of a corpus in one language or two."""

    folder: Path
    languages: Sequence[str]
    splits: Sequence[str]

    def prefix(self, split: str) -> Path:
        return self.folder / "-".join([split, *self.languages])

    def files(self, split: str) -> list[Path]:
        return [Path(f"{self.prefix(split)}.{language}.raw") for language in self.languages]


def binarise(texts: Texts, model: SentencePieceProcessor, out: Path, *, workers: int) -> None:
    for split in texts.splits:
        for text in texts.files(split):
            sample = model.encode(list(islice(read_lines(text), LINES_CHECKED)))
            watch = UnknownWatch(f"the start of {split}{Path(text.stem).suffix}", model.unk_id())
            watch.see([*ids, -1] for ids in sample)
            subwords.segment_file(model, text, text.with_suffix(""), workers=workers)
    dictionary = texts.folder / "dictionary"
    subwords.write_dictionary(model, dictionary)

    source, *target = texts.languages
    destination = texts.folder / "-".join(["binarised", *texts.languages])
    flags = [f"--{split}pref={texts.prefix(split)}" for split in texts.splits]
    flags += [f"--source-lang={source}", f"--srcdict={dictionary}", f"--destdir={destination}"]
    flags += [f"--target-lang={target[0]}", "--joined-dictionary"] if target else ["--only-source"]
    # Its report is about scratch files, so it is kept off the screen.
    preprocess.logger.propagate = False
    preprocess.main(options.get_preprocessing_parser().parse_args([*flags, f"--workers={workers}"]))
    for path in destination.iterdir():
        if path.suffix != ".log":
            # fairseq would take train.de-None.de for the language pair de-None.
            path.replace(out / path.name.replace(f"{source}-None.", ""))
