"""Turn a checkpoint of the Mask-Predict authors' program into a model folder."""

import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf

from cmlm_plugin.checkpoints import authors
from cmlm_plugin.checkpoints.model_folder import write_model_folder
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import dictionary_file, new_folder
from cmlm_plugin.models.stamp import PREFIX

TRAINING = ["--task=cmlm", "--criterion=cmlm_loss"]
NO_UPDATES = {
    "criterion_name": "CMLMLoss",
    "optimizer_name": "",
    "lr_scheduler_state": {},
    "num_updates": 0,
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="its two dictionaries must lie beside it")
    parser.add_argument("--out", required=True, type=Path, help="the model folder to create")


def run(args: Namespace) -> None:
    with new_folder(args.out) as out, tempfile.TemporaryDirectory() as data:
        theirs, weights = authors.read(args.checkpoint)
        languages = {"encoder": theirs.source_lang, "decoder": theirs.target_lang}
        for language in languages.values():
            dictionary = args.checkpoint.parent / dictionary_file(language)
            if not dictionary.exists():
                raise UsageError(f"put {dictionary_file(language)} beside {args.checkpoint}.")
            shutil.copy(dictionary, data)

        network = authors.model_flags(theirs, weights)
        pair = [f"--source-lang={theirs.source_lang}", f"--target-lang={theirs.target_lang}"]
        parsed = options.parse_args_and_arch(
            options.get_training_parser(), [data, *TRAINING, *network, *pair]
        )
        cfg = convert_namespace_to_omegaconf(parsed)
        own = tasks.setup_task(cfg.task).build_model(cfg.model).state_dict()
        for side, language in languages.items():
            name = f"{side}.embed_tokens.weight"
            if len(weights[name]) != len(own[name]):
                raise UsageError(
                    f"{dictionary_file(language)} has another size than the model's words."
                )
        if theirs.share_all_embeddings:  # so that the table is stored once
            weights["decoder.embed_tokens.weight"] = weights["encoder.embed_tokens.weight"]
        checkpoint = {
            "cfg": OmegaConf.to_container(cfg, resolve=True, enum_to_str=True),
            "model": weights | {name: one for name, one in own.items() if name.startswith(PREFIX)},
            "optimizer_history": [NO_UPDATES],
        }
        write_model_folder(checkpoint, Path(data), out)
    print(f"wrote {args.out}. To fine-tune it, give fairseq-train:", file=sys.stderr)
    print(*network)
