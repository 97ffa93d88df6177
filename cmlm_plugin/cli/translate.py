"""Translate standard input with a model folder, one line out for each line in."""

import sys
from argparse import ArgumentParser, Namespace
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import torch

from cmlm_plugin.cli.arguments import positive_int
from cmlm_plugin.data.text import read_blocks
from cmlm_plugin.decoding.options import STOCK_DEFAULTS
from cmlm_plugin.decoding.schedule import RULE_NAMES
from cmlm_plugin.translator import Translator

GENERATION_FLAGS = ("beam", "min_len", "max_len_a", "max_len_b")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a model folder, as cmlm average writes")
    parser.add_argument(
        "--iterations",
        type=lambda text: positive_int(text) if text.lstrip("-").isdecimal() else text,
        metavar="T",
        help=f"decoder passes (default: 10), or a function of the length N: {RULE_NAMES}",
    )
    parser.add_argument(
        "--beam",
        type=positive_int,
        default=STOCK_DEFAULTS["beam"],
        metavar="L",
        help="lengths to try, or a left-to-right model's beam (default: %(default)s)",
    )
    parser.add_argument("--min-len", type=int, help="fewest output tokens (default: 1)")
    parser.add_argument("--max-len-a", type=float, metavar="A", help="see --max-len-b")
    parser.add_argument(
        "--max-len-b", type=int, metavar="B", help="at most A * source tokens + B output tokens"
    )
    parser.add_argument(
        "--truncate-source", action="store_true", help="cut an over-long line rather than stop"
    )
    parser.add_argument("--cpu", action="store_true", help="use no GPU")


def run(args: Namespace) -> None:
    given = {name: value for name in GENERATION_FLAGS if (value := getattr(args, name)) is not None}
    translator = Translator(
        args.folder,
        device="cuda" if torch.cuda.is_available() and not args.cpu else "cpu",
        iterations=args.iterations,
        truncate_source=args.truncate_source,
        **given,
    )
    lines_done = 0
    for lines in read_blocks(cast(BufferedIOBase, sys.stdin.buffer), "standard input"):
        for translation in translator.translate(lines, first_line_number=lines_done + 1):
            sys.stdout.buffer.write(translation.encode() + b"\n")
        sys.stdout.buffer.flush()
        lines_done += len(lines)
