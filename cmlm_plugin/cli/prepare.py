"""Turn raw parallel or monolingual text into a SentencePiece model and binarised data."""

import re
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from cmlm_plugin.cli.arguments import positive_int
from cmlm_plugin.data import subwords
from cmlm_plugin.data.binarising import Texts, binarise
from cmlm_plugin.data.text import normalise, read_lines, read_pairs
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE, new_folder

SPLITS = ("train", "valid", "test")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", metavar="SRC", help="the pairs' first language")
    parser.add_argument("-t", "--target-lang", metavar="TGT", help="the pairs' second language")
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            nargs="+",
            type=Path,
            metavar="FILE",
            help=f"{split} pairs: a source and a target file, or one TSV; plain or .gz",
        )
    parser.add_argument(
        "--mono",
        nargs="+",
        action="append",
        default=[],
        metavar=("LANG", "FILE"),
        help="a language and its train [valid [test]] text, for MASS; once for each language",
    )
    parser.add_argument("--out", required=True, type=Path, help="the data folder to create")
    pieces = parser.add_mutually_exclusive_group()
    pieces.add_argument(
        "--vocab-size",
        type=positive_int,
        default="8000",
        help="BPE pieces, shared by all languages (default: %(default)s)",
    )
    pieces.add_argument(
        "--sentencepiece-model",
        type=Path,
        metavar="FILE",
        help="use this model and learn none, as fine-tuning needs",
    )
    parser.add_argument(
        "--workers", type=positive_int, default=1, help="parallel jobs (default: %(default)s)"
    )


def run(args: Namespace) -> None:
    pairs = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    _check_flags(args, pairs)
    with new_folder(args.out) as out, tempfile.TemporaryDirectory(dir=out) as scratch:
        corpora = []
        if pairs:
            corpora.append(Texts(Path(scratch), (args.source_lang, args.target_lang), [*pairs]))
            for split, paths in pairs.items():
                _write_pairs(split, paths, *corpora[-1].files(split))
        for language, *names in args.mono:
            corpora.append(Texts(Path(scratch), (language,), SPLITS[: len(names)]))
            # Held-out text goes first, so that it can be kept out of the training text.
            for split, name in reversed(list(zip(SPLITS, names, strict=False))):
                held_out = _held_out(corpora, language) if split == "train" else set()
                (clean,) = corpora[-1].files(split)
                _write_lines(f"{split} {language}", Path(name), clean, held_out)

        model_path = out / SENTENCEPIECE_FILE
        if args.sentencepiece_model:
            shutil.copyfile(args.sentencepiece_model, model_path)
        else:
            texts = [
                text for one in corpora if "train" in one.splits for text in one.files("train")
            ]
            subwords.learn_model(
                texts, model_path, vocab_size=args.vocab_size, workers=args.workers
            )
        model = subwords.load_model(args.sentencepiece_model or model_path)
        for corpus in corpora:
            binarise(corpus, model, out, workers=args.workers)
    print(f"wrote {args.out} ({len(model):,} pieces)", file=sys.stderr)


def _check_flags(args: Namespace, pairs: dict[str, list[Path]]) -> None:
    if not (args.train or args.mono or (pairs and args.sentencepiece_model)):
        raise UsageError("give text to train on, with --train or --mono.")
    pair = [name for name in (args.source_lang, args.target_lang) if name is not None]
    if pair and not pairs:
        raise UsageError("-s and -t name the languages of --train, --valid and --test. Drop them.")
    if pairs and len(set(pair)) != 2:
        raise UsageError("pairs need two languages with different names, such as -s de -t en.")
    for split, paths in pairs.items():
        if len(paths) > 2:
            raise UsageError(f"--{split} takes two aligned files or one TSV, not {len(paths)}.")
    monolingual = [language for language, *_ in args.mono]
    if len(set(monolingual)) < len(monolingual) or any(not 2 <= len(one) <= 4 for one in args.mono):
        raise UsageError("give --mono LANG TRAIN [VALID [TEST]] once for each language.")
    for language in pair + monolingual:
        # fairseq reads the languages back from file names such as train.de-en.de.bin.
        if not re.fullmatch(r"\w+", language):
            raise UsageError(
                f"a language has only letters, digits and _ (pt_BR), not {language!r}."
            )


def _write_pairs(split: str, paths: Sequence[Path], sources: Path, targets: Path) -> None:
    kept = dropped = 0
    with (
        sources.open("w", encoding="utf-8") as source_file,
        targets.open("w", encoding="utf-8") as target_file,
    ):
        for source, target in read_pairs(paths):
            if source and target:
                source_file.write(source + "\n")
                target_file.write(target + "\n")
                kept += 1
            else:
                dropped += 1
    if not kept:
        raise UsageError(f"--{split} {paths[0]} holds no pair with text on both sides.")
    note = f", {dropped:,} more dropped for an empty side" if dropped else ""
    print(f"{split}: {kept:,} pairs{note}", file=sys.stderr)


def _held_out(corpora: Sequence[Texts], language: str) -> set[str]:
    return {
        line
        for corpus in corpora
        for split in corpus.splits
        if split != "train" and language in corpus.languages
        for line in read_lines(corpus.files(split)[corpus.languages.index(language)])
        if line
    }


def _write_lines(name: str, path: Path, clean: Path, held_out: set[str]) -> None:
    """Empty lines are kept, because they separate documents."""
    kept = empty = leaked = 0
    with clean.open("w", encoding="utf-8") as clean_file:
        for line in map(normalise, read_lines(path)):
            if line in held_out:
                leaked += 1
            else:
                clean_file.write(line + "\n")
                kept += 1
                empty += not line
    if kept == empty:
        raise UsageError(f"--mono {path} holds no text, apart from any valid and test lines.")
    notes = f", {empty:,} empty" if empty else ""
    notes += f", {leaked:,} more dropped because valid or test has them" if leaked else ""
    print(f"{name}: {kept:,} lines{notes}", file=sys.stderr)
