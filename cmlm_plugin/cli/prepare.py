"""Turn raw parallel text into a SentencePiece model and binarised data."""

import re
import shutil
import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from fairseq import options
from fairseq_cli import preprocess

from cmlm_plugin.cli.arguments import positive_int
from cmlm_plugin.data import subwords
from cmlm_plugin.data.text import read_pairs
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE, new_folder

SPLITS = ("train", "valid", "test")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", required=True, type=_language, metavar="SRC")
    parser.add_argument("-t", "--target-lang", required=True, type=_language, metavar="TGT")
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            required=split != "test",
            nargs="+",
            type=Path,
            metavar="FILE",
            help="a source file and a target file, or one source<TAB>target file; plain or .gz",
        )
    parser.add_argument("--out", required=True, type=Path, help="the data folder to create")
    pieces = parser.add_mutually_exclusive_group()
    pieces.add_argument(
        "--vocab-size",
        type=positive_int,
        default="8000",
        help="BPE pieces, shared by both languages (default: %(default)s)",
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
    languages = (args.source_lang, args.target_lang)
    if args.source_lang == args.target_lang:
        raise UsageError("the two languages need different names, such as -s src -t tgt.")
    splits = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    for split, paths in splits.items():
        if len(paths) > 2:
            raise UsageError(f"--{split} takes two aligned files or one TSV, not {len(paths)}.")

    with new_folder(args.out) as out, tempfile.TemporaryDirectory(dir=out) as scratch:
        texts = {
            split: [Path(scratch, f"{split}.{language}.raw") for language in languages]
            for split in splits
        }
        for split, paths in splits.items():
            _write_clean_pairs(split, paths, *texts[split])

        model_path = out / SENTENCEPIECE_FILE
        if args.sentencepiece_model:
            shutil.copyfile(args.sentencepiece_model, model_path)
        else:
            subwords.learn_model(
                texts["train"], model_path, vocab_size=args.vocab_size, workers=args.workers
            )
        model = subwords.load_model(args.sentencepiece_model or model_path)
        for pair in texts.values():
            for text in pair:
                subwords.segment_file(model, text, text.with_suffix(""), workers=args.workers)
        dictionary = Path(scratch, "dictionary")
        subwords.write_dictionary(model, dictionary)

        flags = [f"--{split}pref={Path(scratch, split)}" for split in splits]
        flags += [f"--source-lang={args.source_lang}", f"--target-lang={args.target_lang}"]
        flags += [f"--srcdict={dictionary}", "--joined-dictionary", f"--destdir={out}"]
        flags += [f"--workers={args.workers}"]
        _run_fairseq_preprocess(flags)
    print(f"wrote {args.out} ({len(model):,} pieces)", file=sys.stderr)


def _language(name: str) -> str:
    # fairseq reads the pair back from file names such as train.de-en.de.bin.
    if not re.fullmatch(r"\w+", name):
        raise ArgumentTypeError(f"use only letters, digits and _ (as in pt_BR), got {name!r}")
    return name


def _write_clean_pairs(split: str, paths: Sequence[Path], sources: Path, targets: Path) -> None:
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


def _run_fairseq_preprocess(flags: list[str]) -> None:
    # Its report goes to preprocess.log in the data folder and not to the screen.
    preprocess.logger.propagate = False
    preprocess.logger.setLevel("INFO")
    preprocess.main(options.get_preprocessing_parser().parse_args(flags))
