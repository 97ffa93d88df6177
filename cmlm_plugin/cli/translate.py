"""Translate standard input with a model folder, one line out for each line in."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any, cast

from tqdm import tqdm

from cmlm_plugin.cli.arguments import add_model_arguments, load_translator, positive_int
from cmlm_plugin.data.symbols import MASK_TEXT
from cmlm_plugin.data.text import read_blocks
from cmlm_plugin.decoding.batching import Progress
from cmlm_plugin.decoding.schedule import RULE_NAMES
from cmlm_plugin.errors import LineError
from cmlm_plugin.flags import flag_name
from cmlm_plugin.report.trace import trace
from cmlm_plugin.tasks.base import SharedTaskConfig
from cmlm_plugin.translator import OPTIONS, Translator

SECONDS_BEFORE_PROGRESS = 3


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--join-bpe",
        action="store_true",
        help="remove the @@ marks from an imported model's output",
    )
    parser.add_argument(
        "--iterations",
        type=lambda text: positive_int(text) if text.lstrip("-").isdecimal() else text,
        metavar="T",
        help=f"decoder passes (default: 10), or a function of the length N: {RULE_NAMES}",
    )
    parser.add_argument(
        "--beam",
        type=positive_int,
        metavar="L",
        help="lengths to try, or a left-to-right model's beam (default: 5)",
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
    for name in ("iter_decode_repeats_first", "iter_decode_no_revision"):
        parser.add_argument(flag_name(name), action="store_true", help=_meaning(name))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--fill",
        action="store_true",
        help=f"each line is a source, a tab, and a translation with {MASK_TEXT} in its gaps",
    )
    mode.add_argument("--trace", action="store_true", help="show each pass on standard error")


def _meaning(task_flag: str) -> str:
    return SharedTaskConfig.__dataclass_fields__[task_flag].metadata["help"]


def run(args: Namespace) -> None:
    translator = load_translator(args, join_bpe=args.join_bpe)
    options = {
        name: value for name, value in vars(args).items() if name in OPTIONS and value is not None
    }
    translator.decoder(options)  # refuses bad options before any input is awaited
    if args.fill:
        translator.check_filling(options)
    if args.trace:
        translator.require_cmlm("--trace")
    answer = _filled if args.fill else _traced if args.trace else _translated
    lines_done = 0
    # A bar would garble a terminal that also shows text.
    hidden = args.trace or sys.stdin.isatty() or sys.stdout.isatty() or not sys.stderr.isatty()
    with tqdm(unit=" lines", delay=SECONDS_BEFORE_PROGRESS, disable=hidden) as bar:
        for lines in read_blocks(cast(BufferedIOBase, sys.stdin.buffer), "standard input"):
            try:
                for text in answer(translator, lines, options, bar.update):
                    sys.stdout.buffer.write(text.encode() + b"\n")
                    lines_done += 1
            except LineError as error:
                raise LineError(lines_done + 1, error.problem) from None
            finally:
                sys.stdout.buffer.flush()


# Each of these answers the lines before a refused one, and then raises.
def _translated(
    translator: Translator, lines: list[str], options: dict[str, Any], progress: Progress
) -> Iterator[str]:
    try:
        yield from translator.translate(lines, progress=progress, **options)
    except LineError as error:
        yield from translator.translate(lines[: error.number - 1], **options)
        raise


def _traced(
    translator: Translator, lines: list[str], options: dict[str, Any], progress: Progress
) -> Iterator[str]:
    for line in lines:
        ((best,),) = translator.nbest([line], **options)
        sys.stderr.buffer.write(trace(best.history, colour=sys.stderr.isatty()).encode())
        sys.stderr.buffer.flush()
        yield best.text
        sys.stdout.buffer.flush()


def _filled(
    translator: Translator, lines: list[str], options: dict[str, Any], progress: Progress
) -> Iterator[str]:
    for line in lines:
        source, _, partial = line.partition("\t")
        if MASK_TEXT in partial:
            yield translator.fill(source, partial, **options)
        elif MASK_TEXT in source:
            raise LineError(1, "needs a tab between the source and the partial translation.")
        else:
            yield " ".join(partial.split()) or translator.translate(source, **options)
        if progress:
            progress(1)
