"""What the plugin's tasks share: checks on the model, the criterion and the flags."""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask
from omegaconf import II
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cmlm_plugin import heap
from cmlm_plugin.checkpoints.resuming import check_start
from cmlm_plugin.criterions.recorded import RecordedGradients
from cmlm_plugin.data.symbols import encode_pieces
from cmlm_plugin.data.text import normalise
from cmlm_plugin.data.unknowns import UnknownWatch
from cmlm_plugin.decoding.options import UNSET_BY_DEFAULT, given_own_flags
from cmlm_plugin.decoding.schedule import RULE_NAMES
from cmlm_plugin.errors import LineError, UsageError
from cmlm_plugin.flags import flag, flag_name
from cmlm_plugin.models.architectures import ARCHITECTURES
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.models.config import ModelConfig
from cmlm_plugin.modules.hardware import has_native_bf16
from cmlm_plugin.tasks.commands import TRAINING_ONLY

UPDATES_BETWEEN_RELEASES = 50


@dataclass
class SharedTaskConfig(FairseqDataclass):
    iter_decode_by_length: Optional[str] = flag(
        None, f"passes as a function of the output's length N: {RULE_NAMES}"
    )
    iter_decode_repeats_first: bool = flag(
        False, "mask a token that repeats its neighbour before any other"
    )
    iter_decode_no_revision: bool = flag(
        False, "mask and predict as the paper does, with a model that would revise"
    )
    iter_decode_threshold: Optional[float] = flag(
        None, "mask no token that has this probability, and stop when all have it"
    )
    iter_decode_prune: Optional[float] = flag(
        None, "drop a length whose mean log-probability trails the best by more than this"
    )
    length_prob_weight: Optional[float] = flag(
        None, "add this times its length's log-probability to a candidate's score (default: 0)"
    )
    decode_precision: str = flag("fp32", "decode in fp32, bf16 or (on a CPU) int8")
    autocast_bf16: bool = flag(False, "train with the matrix products in bf16")
    cuda_graphs: bool = flag(False, "train from a CUDA graph for each shape of batch")
    fp16: bool = II("common.fp16")
    amp: bool = II("common.amp")
    num_shards: int = II("dataset.num_shards")
    shard_id: int = II("dataset.shard_id")
    seed: int = II("common.seed")
    disable_validation: bool = II("dataset.disable_validation")


class PluginTask(FairseqTask):
    name: str
    left_to_right = False  # the model's mode, once one is built
    lines_read = 0  # by fairseq-interactive
    recorded: RecordedGradients | None = None

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(**UNSET_BY_DEFAULT)

    def check_start(self, path: str, cfg: Any, *, resuming: bool) -> None:
        """`cmlm_boot` calls this as training begins, with the checkpoint to start from."""
        for name in given_own_flags(self.cfg):
            if not self.cfg.get("eval_bleu"):
                raise UsageError(f"in training, {flag_name(name)} needs --task cmlm --eval-bleu.")
        check_start(path, cfg, resuming=resuming)

    def dictionary_paths(self) -> dict[str, str]:
        """The dictionary files of the "encoder" and the "decoder", for error messages."""
        raise NotImplementedError

    def configure_model(self, cfg: ModelConfig) -> None:
        """Record in a new model's config what the task decides."""
        cfg.trained_by = self.name
        cfg.max_source_positions, cfg.max_target_positions = self.max_positions()

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> CMLMModel:
        if cfg._name not in ARCHITECTURES:
            raise UsageError(
                f"--task {self.name} does not work with {cfg._name} models. "
                f"It needs --arch {', '.join(ARCHITECTURES)}."
            )
        if cfg.trained_by is None:
            self.configure_model(cfg)
        elif cfg.trained_by != self.name:
            raise UsageError(f"this checkpoint needs --task {cfg.trained_by}, not {self.name}.")
        heap.reuse_freed_memory()
        if from_checkpoint:
            heap.prefer_huge_pages()
        model = super().build_model(cfg, from_checkpoint)
        if model.objective.stretch and self.cfg.cuda_graphs and not from_checkpoint:
            raise UsageError("--cuda-graphs does not work with --ctc-stretch. Drop one.")
        self.left_to_right = model.left_to_right
        self.max_source_tokens = min(self.max_positions()[0], model.max_positions()[0])
        return model

    def build_criterion(self, cfg: Any) -> nn.Module:
        if cfg._name != "cmlm_loss":
            raise UsageError(f"--task {self.name} needs --criterion cmlm_loss, not {cfg._name}.")
        if self.cfg.num_shards != 1 or self.cfg.shard_id:
            raise UsageError(
                "--num-shards and --shard-id work only in fairseq-generate. Drop them."
            )
        if self.cfg.decode_precision != "fp32":
            raise UsageError("--decode-precision is for decoding. Train with --autocast-bf16.")
        for name in TRAINING_ONLY:
            if self.cfg[name] and (self.cfg.fp16 or self.cfg.amp):
                raise UsageError(f"{flag_name(name)} does not work with --fp16 or --amp. Drop one.")
        heap.reuse_memory_of_any_size()
        return super().build_criterion(cfg)

    def train_step(
        self,
        sample: dict[str, Any],
        model: nn.Module,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        device = sample["target"].device
        if self.cfg.autocast_bf16:
            if not has_native_bf16(device):
                raise UsageError(f"this {device.type} has no bf16. Drop --autocast-bf16.")
            criterion = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)(criterion)
        if not self.cfg.cuda_graphs:
            return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)
        if self.recorded is None:
            if device.type != "cuda":
                raise UsageError("--cuda-graphs needs a CUDA device. Drop it.")
            if any(isinstance(part, DistributedDataParallel) for part in model.modules()):
                raise UsageError("on several GPUs, --cuda-graphs needs --ddp-backend legacy_ddp.")
            self.recorded = RecordedGradients(model)
        log = self.recorded.accumulate(criterion, sample, ignore=ignore_grad)
        return log["loss"], log["sample_size"], log

    def optimizer_step(self, optimizer: Any, model: nn.Module, update_num: int) -> None:
        super().optimizer_step(optimizer, model, update_num)
        if update_num % UPDATES_BETWEEN_RELEASES == 0:
            heap.release_freed_memory()

    def inference_step(self, *arguments: Any, **options: Any) -> Any:
        hypotheses = super().inference_step(*arguments, **options)
        heap.after_batch()
        return hypotheses

    def valid_step(self, sample: dict[str, Any], model: nn.Module, criterion: nn.Module) -> Any:
        heap.release_freed_memory()
        return super().valid_step(sample, model, criterion)

    def refuse_missing_split(self, split: str) -> None:
        # fairseq loads the validation data even when it will never use it.
        if split == self.cfg.train_subset or not self.cfg.disable_validation:
            advice = ", or pass --disable-validation" if split == "valid" else ""
            raise UsageError(
                f"{self.cfg.data} has no {split} data in these languages. Prepare some{advice}."
            )

    def filter_indices_by_size(
        self, indices: Any, dataset: Any, max_positions: Any, ignore_invalid_inputs: bool
    ) -> Any:
        if not ignore_invalid_inputs:
            _, too_long = dataset.filter_indices_by_size(indices, max_positions)
            if len(too_long):
                raise UsageError(
                    f"line {min(too_long) + 1} of the data is over the limit of {max_positions} "
                    "tokens. Split it, or skip it with --skip-invalid-size-inputs-valid-test."
                )
        return super().filter_indices_by_size(indices, dataset, max_positions, True)

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        self.dataset_to_epoch_iter.clear()  # fairseq would keep every earlier input
        sentences = []
        for line in lines:
            self.lines_read += 1
            pieces = self.segment(normalise(line), encode_fn)
            sentences.append(self.source_ids(pieces, self.lines_read))
        self.unknowns.see(sentences)
        return [torch.tensor(ids) for ids in sentences], [len(ids) for ids in sentences]

    @cached_property
    def unknowns(self) -> UnknownWatch:
        return UnknownWatch("the input", self.source_dictionary.unk())

    def segment(self, line: str, encode_fn: Callable[[str], str]) -> list[str]:
        return encode_fn(line).split()

    def source_ids(self, pieces: list[str], line_number: int) -> list[int]:
        """The encoder's input for a line of a user's text."""
        if len(pieces) >= self.max_source_tokens:
            raise LineError(
                line_number,
                f"has {len(pieces):,} tokens, and the limit is "
                f"{self.max_source_tokens - 1:,}. Split it into sentences.",
            )
        return [*encode_pieces(self.source_dictionary, pieces), self.source_dictionary.eos()]
