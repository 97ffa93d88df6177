"""Write a student's data: the training sources, each with a teacher's translation."""

import hashlib
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from fairseq.data import data_utils, indexed_dataset
from tqdm import tqdm

from cmlm_plugin.checkpoints.teachers import open_teacher
from cmlm_plugin.cli.arguments import add_device_arguments, chosen_device, positive_int
from cmlm_plugin.data import subwords
from cmlm_plugin.data.resumable import SavedChunks, saved_chunks
from cmlm_plugin.data.symbols import encode_pieces
from cmlm_plugin.data.text import read_lines
from cmlm_plugin.data.unknowns import UnknownWatch
from cmlm_plugin.decoding.batching import BatchDecoder, Ids
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import MODEL_FILE, existing_folder, language_pair, new_folder

CHUNK_LINES = {"cpu": 5000, "cuda": 50_000}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("teacher", type=Path, help="a model folder, or any fairseq checkpoint")
    parser.add_argument("data", type=Path, help="binarised data in the teacher's dictionaries")
    parser.add_argument("--out", required=True, type=Path, help="the data folder to create")
    parser.add_argument("-s", "--source-lang", metavar="SRC", help="(default: the folder's)")
    parser.add_argument("-t", "--target-lang", metavar="TGT")
    parser.add_argument(
        "--mono", nargs="+", type=Path, default=[], metavar="FILE", help="more source text, raw"
    )
    parser.add_argument("--keep-real", action="store_true", help="add the real pairs as well")
    parser.add_argument(
        "--beam", type=positive_int, default=5, help="the teacher's beam (default: %(default)s)"
    )
    add_device_arguments(parser)


def run(args: Namespace) -> None:
    data, device = existing_folder(args.data), chosen_device(args)
    path = args.teacher / MODEL_FILE if args.teacher.is_dir() else args.teacher
    languages = language_pair(data, args.source_lang, args.target_lang)
    settings = {"beam": args.beam, "precision": args.decode_precision, "device": device}
    teacher = open_teacher(path, data, languages, **settings)
    real = [_read_side(data, "train", languages, side) for side in (0, 1)]
    if real[0] is None or real[1] is None or len(real[0]) != len(real[1]):
        raise UsageError(f"{data} has no aligned train pairs in {'-'.join(languages)}.")

    counts: Counter[str] = Counter()
    extra = _monolingual(args.mono, data, languages, teacher, counts)
    total = None  # counting would use up a pipe
    if not any(file.exists() and not file.is_file() for file in args.mono):
        total = len(real[0]) + sum(1 for file in args.mono for _ in read_lines(file))
    sources = chain(_sentences(real[0]), extra)
    progress = args.out.resolve().with_name(f".{args.out.resolve().name}.progress")
    with (
        new_folder(args.out) as out,
        saved_chunks(progress, f"{_digest(path)} {settings}") as chunks,
        tqdm(total=total, unit=" lines", disable=None) as bar,
    ):
        pairs = _translated(sources, teacher, chunks, counts, bar)
        if args.keep_real:
            pairs = chain(pairs, zip(*map(_sentences, real), strict=True))
        written = _write_pairs(pairs, out, languages, teacher.task)
        for file in data.iterdir():
            if file.is_file() and not _is_training_pairs(file.name, languages):
                shutil.copyfile(file, out / file.name)
    if chunks.reused:
        print(f"resumed after {chunks.reused:,} lines", file=sys.stderr)
    for reason, count in counts.items():
        print(f"skipped {count:,} lines: {reason}", file=sys.stderr)
    print(f"wrote {args.out} ({written:,} training pairs)", file=sys.stderr)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _read_side(data: Path, split: str, languages: tuple[str, str], side: int) -> Any:
    """Either order of the languages may name the files."""
    for pair in (languages, languages[::-1]):
        if list(data.glob(f"{split}[0-9]*.{'-'.join(pair)}.*")) and split == "train":
            raise UsageError(f"{data} has numbered train files. Binarise them as one.")
        prefix = str(data / f"{split}.{'-'.join(pair)}.{languages[side]}")
        if Path(prefix + ".idx").exists():
            return data_utils.load_indexed_dataset(prefix)
    return None


def _is_training_pairs(name: str, languages: tuple[str, str]) -> bool:
    return name.startswith(tuple(f"train.{a}-{b}." for a, b in (languages, languages[::-1])))


def _sentences(dataset: Any) -> Iterator[Ids]:
    return (dataset[index].tolist() for index in range(len(dataset or ())))


def _monolingual(
    files: list[Path],
    data: Path,
    languages: tuple[str, str],
    teacher: BatchDecoder,
    counts: Counter,
) -> Iterator[Ids]:
    dictionary, segment = teacher.task.source_dictionary, subwords.segmenter(data)
    splits = (_read_side(data, split, languages, 0) for split in ("valid", "test"))
    held_out = {tuple(ids) for split in splits for ids in _sentences(split) if len(ids) > 1}
    for file in files:
        unknowns = UnknownWatch(str(file), dictionary.unk())
        for line in read_lines(file):
            ids = [*encode_pieces(dictionary, segment(line)), dictionary.eos()]
            unknowns.see([ids])
            if tuple(ids) in held_out:
                counts["valid or test has them"] += 1
            else:
                yield ids


def _translated(
    sources: Iterator[Ids], teacher: BatchDecoder, chunks: SavedChunks, counts: Counter, bar: Any
) -> Iterator[tuple[Ids, Ids]]:
    longest, eos = teacher.model.max_positions()[0], teacher.task.target_dictionary.eos()
    while chunk := list(islice(sources, CHUNK_LINES[teacher.device])):
        done = bar.n + len(chunk)
        counts.update("empty" for ids in chunk if len(ids) < 2)
        counts.update(f"over {longest - 1:,} tokens" for ids in chunk if len(ids) > longest)
        chunk = [ids for ids in chunk if 2 <= len(ids) <= longest]
        translations = chunks.get(chunk, lambda some: teacher.decode(some, bar.update))
        bar.update(done - bar.n)
        yield from ((ids, [*words, eos]) for ids, words in zip(chunk, translations, strict=True))


def _write_pairs(
    pairs: Iterable[tuple[Ids, ...]], out: Path, languages: tuple[str, str], task: Any
) -> int:
    prefixes = [out / f"train.{'-'.join(languages)}.{language}" for language in languages]
    sizes = len(task.source_dictionary), len(task.target_dictionary)
    builders = [
        indexed_dataset.make_builder(f"{prefix}.bin", "mmap", size)
        for prefix, size in zip(prefixes, sizes, strict=True)
    ]
    written = 0
    for pair in pairs:
        for builder, ids in zip(builders, pair, strict=True):
            builder.add_item(torch.tensor(ids))
        written += 1
    if not written:
        raise UsageError("every training line was empty or too long for the teacher.")
    for builder, prefix in zip(builders, prefixes, strict=True):
        builder.finalize(f"{prefix}.idx")
    return written
