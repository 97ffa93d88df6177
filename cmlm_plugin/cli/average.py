"""Average a run's best or last checkpoints into a model folder."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq.utils import split_paths

from cmlm_plugin.checkpoints import averaging
from cmlm_plugin.checkpoints.loading import load_checkpoint
from cmlm_plugin.checkpoints.model_folder import write_model_folder
from cmlm_plugin.cli.arguments import positive_int
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import new_folder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, help="fairseq-train's --save-dir")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument(
        "--best", type=positive_int, metavar="N", help="the N best by the run's validation metric"
    )
    choice.add_argument("--last", type=positive_int, metavar="N", help="the N latest")
    parser.add_argument("--out", required=True, type=Path, help="the model folder to create")
    parser.add_argument(
        "--data", type=Path, help="the folder with the dictionaries (default: the one trained on)"
    )


def run(args: Namespace) -> None:
    with new_folder(args.out) as out:
        saved = averaging.list_checkpoints(args.checkpoints)
        if args.best:
            chosen = averaging.choose_best(saved, args.best)
        else:
            chosen = averaging.choose_last(saved, args.last)
        chosen.sort(key=lambda one: one.updates)

        checkpoint = load_checkpoint(chosen[-1].path)
        data = args.data or Path(split_paths(checkpoint["cfg"]["task"]["data"])[0])
        if not data.is_dir():
            raise UsageError(f"the data folder {data} is not here. Give its place with --data.")
        checkpoint["model"] = averaging.average_weights([one.path for one in chosen])
        write_model_folder(checkpoint, data, out)

    for one in chosen:
        score = "" if one.score is None else f", {one.metric} {one.score}"
        print(f"{one.path.name}: {one.updates:,} updates{score}", file=sys.stderr)
    print(f"wrote {args.out}", file=sys.stderr)
