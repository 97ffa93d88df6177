"""`--task cmlm`: translation by mask-predict, or left to right with the same network."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II

from cmlm_plugin.data.masked_pairs import MaskedPairs
from cmlm_plugin.data.unknowns import LINES_CHECKED, UnknownWatch
from cmlm_plugin.decoding.generator import MaskPredictGenerator
from cmlm_plugin.decoding.left_to_right import LeftToRightGenerator, as_stock_model
from cmlm_plugin.decoding.options import STOCK_DEFAULTS, beam_search_flags, mask_predict_options
from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, flag_name
from cmlm_plugin.folders import SENTENCEPIECE_FILE, dictionary_file, existing_folder, language_pair
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.models.config import ModelConfig
from cmlm_plugin.tasks.base import PluginTask, SharedTaskConfig
from cmlm_plugin.tasks.commands import GENERATE_ONLY, refuse_generate_only
from cmlm_plugin.tasks.validation_bleu import log_bleu


@dataclass
class CMLMTaskConfig(SharedTaskConfig, TranslationConfig):
    gold_length: bool = flag(False, "decode at the reference's length")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    maximize_best_checkpoint_metric: bool = II("checkpoint.maximize_best_checkpoint_metric")


@register_task("cmlm", dataclass=CMLMTaskConfig)
class CMLMTask(PluginTask, TranslationTask):
    name = "cmlm"
    cfg: CMLMTaskConfig

    @classmethod
    def setup_task(cls, cfg: CMLMTaskConfig, **options: Any) -> "CMLMTask":
        folder = existing_folder(Path(utils.split_paths(cfg.data)[0]))
        cfg.source_lang, cfg.target_lang = language_pair(folder, cfg.source_lang, cfg.target_lang)
        if cfg.load_alignments:
            raise UsageError("--load-alignments does not work with --task cmlm. Drop it.")
        if cfg.eval_bleu_remove_bpe is None and (folder / SENTENCEPIECE_FILE).exists():
            cfg.eval_bleu_remove_bpe = "sentencepiece"
        _check_validation_flags(cfg)
        task = super().setup_task(cfg, **options)
        task.mask = len(task.tgt_dict)  # now, because --post-process adds words while decoding
        return task

    def dictionary_paths(self) -> dict[str, str]:
        folder = Path(utils.split_paths(self.cfg.data)[0])
        languages = {"encoder": self.cfg.source_lang, "decoder": self.cfg.target_lang}
        return {side: str(folder / dictionary_file(name)) for side, name in languages.items()}

    def configure_model(self, cfg: ModelConfig) -> None:
        super().configure_model(cfg)
        cfg.encoder_lang = cfg.encoder_lang or self.cfg.source_lang
        cfg.decoder_lang = cfg.decoder_lang or self.cfg.target_lang

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> CMLMModel:
        model = super().build_model(cfg, from_checkpoint)
        source, target = cfg.encoder_lang, cfg.decoder_lang
        reversed_pair = (self.cfg.source_lang, self.cfg.target_lang) == (target, source)
        if from_checkpoint and reversed_pair and source != target:
            raise UsageError(
                f"this model translates {source} to {target}. Use -s {source} -t {target}."
            )
        self.cfg.max_source_positions = self.max_source_tokens  # where --truncate-source cuts
        return model

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **options: Any
    ) -> None:
        try:
            super().load_dataset(split, epoch, combine, **options)
        except FileNotFoundError:
            self.refuse_missing_split(split)
            return
        sources = self.datasets[split].src
        spread = range(0, len(sources), 1 + len(sources) // LINES_CHECKED)
        watch = UnknownWatch(f"a sample of {split}", self.src_dict.unk())
        watch.see(sources[index].tolist() for index in spread)
        if not self.left_to_right:
            self.datasets[split] = MaskedPairs(
                self.datasets[split],
                mask=self.mask,
                seed=self.cfg.seed,
                fresh=split == self.cfg.train_subset,
            )

    def build_generator(
        self,
        models: list[CMLMModel],
        args: Any,
        seq_gen_cls: type | None = None,
        extra_gen_cls_kwargs: dict[str, Any] | None = None,
        prefix_allowed_tokens_fn: Callable[..., Any] | None = None,
    ) -> Any:
        if extra_gen_cls_kwargs is None:  # only fairseq-generate passes these
            names = chain(*GENERATE_ONLY.values())
            refuse_generate_only(name for name in names if getattr(args, name, None))
        self._check_references(args)
        max_positions = min(model.max_positions()[1] for model in models)
        if all(model.left_to_right for model in models):
            adapted = [as_stock_model(model, self.src_dict, self.tgt_dict) for model in models]
            stock = super().build_generator(
                adapted,
                beam_search_flags(args, self.cfg, max_positions),
                seq_gen_cls,
                extra_gen_cls_kwargs,
                prefix_allowed_tokens_fn,
            )
            return LeftToRightGenerator(stock, adapted, self.tgt_dict)

        reranker = None
        if getattr(args, "iter_decode_with_external_reranker", False):
            *models, reranker = models
        if (
            not models
            or any(model.left_to_right for model in models)
            or not (reranker is None or reranker.left_to_right)
        ):
            raise UsageError(
                "--path takes models of one kind, or CMLMs and then one left-to-right model "
                "with --iter-decode-with-external-reranker."
            )
        if seq_gen_cls or prefix_allowed_tokens_fn:
            raise UsageError("seq_gen_cls and prefix_allowed_tokens_fn need a left-to-right model.")
        if len({model.objective.stretch for model in models}) > 1:
            raise UsageError("the models of an ensemble must have the same --ctc-stretch.")
        ctc = bool(models[0].objective.stretch)
        options = mask_predict_options(args, self.cfg, max_positions, ctc=ctc)
        if not (options.revise or all(model.objective.revises for model in models)):
            raise UsageError("this model never revises. Drop --iter-decode-no-revision.")
        return MaskPredictGenerator(models, self.tgt_dict, options, reranker)

    def _check_references(self, args: Any) -> None:
        needed_by = [name for name in ("prefix_size", "score_reference") if getattr(args, name, 0)]
        if "prefix_size" in needed_by and self.cfg.left_pad_target:
            raise UsageError("--prefix-size does not work with --left-pad-target. Drop one.")
        needed_by += ["gold_length"] * self.cfg.gold_length
        if needed_by and any(dataset.sizes.ndim == 1 for dataset in self.datasets.values()):
            raise UsageError(f"{flag_name(needed_by[0])} needs references, which this data lacks.")

    def filter_indices_by_size(self, indices: Any, *rest: Any) -> Any:
        """fairseq-generate ignores --num-shards. Each shard gets its share of every length."""
        kept = super().filter_indices_by_size(indices, *rest)
        if self.cfg.num_shards > max(1, len(kept)):
            raise UsageError(f"--num-shards is more than the {len(kept):,} sentences.")
        return kept[self.cfg.shard_id :: self.cfg.num_shards]

    def source_ids(self, pieces: list[str], line_number: int) -> list[int]:
        if self.cfg.truncate_source:
            pieces = pieces[: self.max_source_tokens - 1]
        return super().source_ids(pieces, line_number)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        log_bleu(logging_outputs)


def _check_validation_flags(cfg: CMLMTaskConfig) -> None:
    ranks_by_bleu = cfg.eval_bleu and cfg.maximize_best_checkpoint_metric
    if cfg.best_checkpoint_metric == "bleu" and not ranks_by_bleu:
        raise UsageError(
            "--best-checkpoint-metric bleu needs --eval-bleu and --maximize-best-checkpoint-metric."
        )
    try:
        names = json.loads(cfg.eval_bleu_args).keys()
    except (ValueError, AttributeError):
        raise UsageError("--eval-bleu-args takes a JSON object, such as '{\"beam\": 2}'.") from None
    if unknown := names - STOCK_DEFAULTS.keys():
        raise UsageError(
            f"--eval-bleu-args has the unknown key {min(unknown)}. "
            "Name generation flags as in iter_decode_max_iter."
        )
    if names and not cfg.eval_bleu:
        raise UsageError("--eval-bleu-args needs --eval-bleu.")
