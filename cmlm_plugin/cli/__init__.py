"""The `cmlm` command: what fairseq's own commands lack."""

import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from cmlm_plugin.cli import average, distill, import_, prepare, report, translate
from cmlm_plugin.errors import UsageError

SUBCOMMANDS = {
    "prepare": prepare,
    "average": average,
    "translate": translate,
    "distill": distill,
    "import": import_,
    "report": report,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(
        prog="cmlm", description="Helpers for Mask-Predict and MASS with fairseq."
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in SUBCOMMANDS.items():
        summary = module.__doc__
        module.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    # Importing fairseq sets up a log, which must never mix with the translations.
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING, force=True)
    try:
        SUBCOMMANDS[args.subcommand].run(args)
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep Python's last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
