"""Arguments that the subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import torch

from cmlm_plugin.modules.precision import PRECISIONS
from cmlm_plugin.translator import Translator


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def add_device_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--decode-precision",
        choices=PRECISIONS,
        default="fp32",
        help="of the matrix products (default: %(default)s)",
    )
    parser.add_argument("--cpu", action="store_true", help="use no GPU")


def chosen_device(args: Namespace) -> str:
    return "cuda" if not args.cpu and torch.cuda.is_available() else "cpu"


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a model folder, as cmlm average writes")
    add_device_arguments(parser)


def load_translator(args: Namespace, *, join_bpe: bool) -> Translator:
    return Translator(
        args.folder,
        device=chosen_device(args),
        decode_precision=args.decode_precision,
        join_bpe=join_bpe,
    )
