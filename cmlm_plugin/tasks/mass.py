"""`--task mass`: pre-training on plain text by predicting a hidden span."""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from fairseq import utils
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.tasks import register_task
from omegaconf import II
from torch import Tensor

from cmlm_plugin.data import corpora
from cmlm_plugin.data.mass_dataset import MassDataset
from cmlm_plugin.data.span_masking import SpanSettings
from cmlm_plugin.data.symbols import MASK_TEXT, segment_around_masks
from cmlm_plugin.decoding.options import span_filling_options
from cmlm_plugin.decoding.span_filling import SpanFiller
from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, require_at_least, require_fraction
from cmlm_plugin.folders import dictionary_file, existing_folder
from cmlm_plugin.models.cmlm import CMLMModel
from cmlm_plugin.models.config import ModelConfig, languages
from cmlm_plugin.tasks.base import PluginTask, SharedTaskConfig


@dataclass
class MassConfig(SharedTaskConfig):
    data: Optional[str] = flag(None, "the data folder, or shards joined by colons")
    langs: Optional[str] = flag(None, "languages, as in de,en (default: all in the folder)")
    source_lang: Optional[str] = field(
        default=None,
        metadata={"help": "the language of fairseq-interactive's lines", "argparse_alias": "-s"},
    )
    mass_parallel: bool = flag(False, "predict the span as a CMLM would, not left to right")
    mass_span_ratio: Optional[float] = flag(None, "the share of a sentence to hide (default: 0.5)")
    mass_span_length: Optional[int] = flag(None, "hide this many tokens instead of a share")
    mass_random_prob: float = flag(0.1, "chance that a hidden token becomes a random word")
    mass_keep_prob: float = flag(0.1, "chance that a hidden token stays in view")
    mass_block_size: int = flag(128, "a longer example gets a span in each block of this size")
    mass_documents: bool = flag(False, "join lines into documents, which empty lines separate")
    tokens_per_sample: Optional[int] = flag(
        None, "longer lines and documents are cut into parts (default: 512, if the model allows)"
    )
    mass_temperature: float = flag(1.5, "sample each corpus by its size to the power 1/this")
    mass_pairs: Optional[str] = flag(None, "also learn to translate these, as in de-en,en-de")
    max_source_positions: int = flag(1024, "the model's longest source")
    max_target_positions: int = flag(1024, "the model's longest target")
    train_subset: str = II("dataset.train_subset")


@register_task("mass", dataclass=MassConfig)
class MassTask(PluginTask):
    name = "mass"
    cfg: MassConfig

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(beam=1)  # a span is filled without a beam

    def __init__(self, cfg: MassConfig) -> None:
        super().__init__(cfg)
        self.spans = _span_settings(cfg)
        self.folders = [existing_folder(Path(path)) for path in utils.split_paths(cfg.data)]
        files = _dictionary_files(self.folders[0], cfg.langs)
        self.languages = list(files)
        self.dictionary_path, *other_paths = (str(path) for path in files.values())
        # Two objects, because --post-process adds words to the target's.
        self.src_dict, self.tgt_dict = (self.load_dictionary(self.dictionary_path) for _ in "st")
        for path in other_paths:
            if self.load_dictionary(path) != self.src_dict:
                raise UsageError(
                    f"{self.dictionary_path} and {path} differ. MASS needs one dictionary for all "
                    "languages: use cmlm prepare, or the same --srcdict each time."
                )
        self.pairs = (
            [pair.split("-") for pair in cfg.mass_pairs.split(",")] if cfg.mass_pairs else []
        )
        if not all(len(pair) == 2 and set(pair) <= files.keys() for pair in self.pairs):
            raise UsageError(f"--mass-pairs takes pairs such as de-en of {', '.join(files)}.")

    @property
    def source_dictionary(self) -> Dictionary:
        return self.src_dict

    @property
    def target_dictionary(self) -> Dictionary:
        return self.tgt_dict

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def dictionary_paths(self) -> dict[str, str]:
        return {"encoder": self.dictionary_path, "decoder": self.dictionary_path}

    def configure_model(self, cfg: ModelConfig) -> None:
        super().configure_model(cfg)
        if cfg.encoder_lang or cfg.decoder_lang:
            raise UsageError("--task mass takes its languages from --langs alone.")
        if cfg.paper_network and len(self.languages) > 1:
            raise UsageError("the paper's network has no language embeddings. Give one of --langs.")
        cfg.encoder_lang = cfg.decoder_lang = ",".join(self.languages)
        cfg.left_to_right = cfg.left_to_right or not self.cfg.mass_parallel

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> CMLMModel:
        model = super().build_model(cfg, from_checkpoint)
        if model.left_to_right and self.cfg.mass_parallel:
            raise UsageError("--mass-parallel does not work with a left-to-right model. Drop it.")
        self.model_languages = languages(cfg, "encoder")
        return model

    def load_dataset(self, split: str, epoch: int = 1, **options: Any) -> None:
        if self.cfg.source_lang:
            raise UsageError(
                "-s is for fairseq-interactive. Choose the data's languages with --langs."
            )
        training = split == self.cfg.train_subset
        folder = self.folders[(epoch - 1) % len(self.folders) if training else 0]
        longest = (self.cfg.tokens_per_sample or min(512, *self.max_positions())) - 1
        found = []
        for language in self.languages:
            if prefix := corpora.find_text(folder, split, language):
                self._language_row(language)
                documents = self.cfg.mass_documents
                found.append(
                    corpora.load_text(prefix, language, longest=longest, documents=documents)
                )
            elif training:
                raise UsageError(f"{folder} has no {split} text in {language}. Check --langs.")
        if not found:
            self.refuse_missing_split(split)
            return
        if training:  # validation measures spans alone
            found += [
                corpora.load_pairs(folder, split, *pair, longest=longest) for pair in self.pairs
            ]
        self.datasets[split] = MassDataset(
            found,
            self.src_dict,
            languages=self.model_languages,
            spans=self.spans,
            left_to_right=self.left_to_right,
            seed=self.cfg.seed,
            temperature=self.cfg.mass_temperature if training else None,
        )

    def _language_row(self, language: str | None) -> int:
        if language is None and len(self.model_languages) == 1:
            return 0
        if language not in self.model_languages:
            known = ", ".join(self.model_languages)
            raise UsageError(
                f"the model knows {known}. Name the text's language with -s or --langs."
            )
        return self.model_languages.index(language)

    def build_generator(
        self, models: list[CMLMModel], args: Any, extra_gen_cls_kwargs: Any = None, **options: Any
    ) -> SpanFiller:
        if extra_gen_cls_kwargs is not None or len(models) > 1:
            raise UsageError(
                "a pre-trained model does not translate. Fine-tune it, score it with "
                "fairseq-validate, or fill in a <mask> with fairseq-interactive and one --path."
            )
        passes, shortcuts = span_filling_options(args, self.cfg, self.left_to_right)
        row = self._language_row(self.cfg.source_lang or self.cfg.langs)
        filler = SpanFiller(self.tgt_dict, language_row=row, passes=passes, shortcuts=shortcuts)
        # So that users' masks are read as the model's mask, and printed back as they came.
        self.src_dict.indices[MASK_TEXT] = len(self.src_dict)
        self.src_dict.symbols.append(MASK_TEXT)
        return filler

    def segment(self, line: str, encode_fn: Callable[[str], str]) -> list[str]:
        return segment_around_masks(line, encode_fn, self.src_dict)

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], **options: Any
    ) -> LanguagePairDataset:
        return LanguagePairDataset(src_tokens, src_lengths, self.src_dict)


def _span_settings(cfg: MassConfig) -> SpanSettings:
    require_at_least(1, cfg, "mass_block_size", "mass_temperature")
    require_fraction(cfg, "mass_random_prob", "mass_keep_prob", one_allowed=True)
    if cfg.mass_random_prob + cfg.mass_keep_prob > 1:
        raise UsageError("--mass-random-prob and --mass-keep-prob add up to more than 1.")
    if cfg.mass_span_ratio is not None and not 0 < cfg.mass_span_ratio <= 1:
        raise UsageError("--mass-span-ratio must be above 0 and at most 1.")
    if cfg.mass_span_length is not None:
        require_at_least(1, cfg, "mass_span_length")
        if cfg.mass_span_ratio is not None:
            raise UsageError("give --mass-span-ratio or --mass-span-length, not both.")
    limit = min(cfg.max_source_positions, cfg.max_target_positions)
    if cfg.tokens_per_sample is not None and not 2 <= cfg.tokens_per_sample <= limit:
        raise UsageError(f"--tokens-per-sample must be from 2 to the model's {limit} positions.")
    return SpanSettings(
        ratio=cfg.mass_span_ratio or SpanSettings.ratio,
        count=cfg.mass_span_length,
        block_size=cfg.mass_block_size,
        random_prob=cfg.mass_random_prob,
        keep_prob=cfg.mass_keep_prob,
    )


def _dictionary_files(folder: Path, langs: str | None) -> dict[str, Path]:
    named = sorted(path.name.split(".")[1] for path in folder.glob(dictionary_file("*")))
    files = {}
    for language in langs.split(",") if langs else named or [corpora.UNNAMED]:
        choices = [folder / dictionary_file(language), folder / "dict.txt"]
        if not (existing := [path for path in choices if path.exists()]):
            raise UsageError(f"{folder} has neither {choices[0].name} nor dict.txt. Check --langs.")
        files[language] = existing[0]
    return files
