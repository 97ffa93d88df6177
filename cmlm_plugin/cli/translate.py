"""Translate standard input with a model folder, one line out for each line in."""

import sys
from argparse import ArgumentParser, Namespace
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from tqdm import tqdm

from cmlm_plugin.cli.arguments import add_device_arguments, chosen_device, positive_int
from cmlm_plugin.data.text import read_blocks
from cmlm_plugin.decoding.options import STOCK_DEFAULTS
from cmlm_plugin.decoding.schedule import RULE_NAMES
from cmlm_plugin.flags import flag_name
from cmlm_plugin.tasks.base import SharedTaskConfig
from cmlm_plugin.translator import Translator

SECONDS_BEFORE_PROGRESS = 3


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
    parser.add_argument(
        "--lenpen", type=float, help="scores are divided by the length to this power"
    )
    for name in ("length_prob_weight", "iter_decode_threshold", "iter_decode_prune"):
        parser.add_argument(flag_name(name), type=float, metavar="X", help=_meaning(name))
    parser.add_argument(
        "--iter-decode-repeats-first",
        action="store_true",
        help=_meaning("iter_decode_repeats_first"),
    )
    add_device_arguments(parser)


def _meaning(task_flag: str) -> str:
    return SharedTaskConfig.__dataclass_fields__[task_flag].metadata["help"]


def run(args: Namespace) -> None:
    flags = {name: value for name, value in vars(args).items() if value is not None}
    del flags["subcommand"], flags["cpu"]
    translator = Translator(device=chosen_device(args), **flags)
    lines_done = 0
    # A bar would garble a terminal that also shows the text.
    hidden = sys.stdin.isatty() or sys.stdout.isatty() or not sys.stderr.isatty()
    with tqdm(unit=" lines", delay=SECONDS_BEFORE_PROGRESS, disable=hidden) as bar:
        for lines in read_blocks(cast(BufferedIOBase, sys.stdin.buffer), "standard input"):
            for translation in translator.translate(lines, lines_done + 1, bar.update):
                sys.stdout.buffer.write(translation.encode() + b"\n")
            sys.stdout.buffer.flush()
            lines_done += len(lines)
