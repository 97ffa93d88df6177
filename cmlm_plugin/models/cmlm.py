"""The network as a fairseq model."""

from argparse import ArgumentParser
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import BaseFairseqModel
from torch import Tensor

from cmlm_plugin.errors import UsageError
from cmlm_plugin.models.config import ModelConfig, ModelFlags, check_objective, stack_settings
from cmlm_plugin.models.stamp import PREFIX, Stamp, check_format, fingerprint, stamped
from cmlm_plugin.models.transfer import fit_weights
from cmlm_plugin.modules.decoder import Decoder, Frame
from cmlm_plugin.modules.encoder import Encoder
from cmlm_plugin.modules.length import LengthHead
from cmlm_plugin.modules.mistakes import Exercise
from cmlm_plugin.modules.objective import Objective
from cmlm_plugin.modules.padding import pad_on_right
from cmlm_plugin.modules.precision import set_precision
from cmlm_plugin.modules.slots import Alignment


@dataclass(frozen=True)
class Prediction:
    places: Tensor | None  # [M] indices into the flattened target, padded on the right
    counted: Tensor  # [M], false where a place is there only to keep M fixed
    logits: Tensor  # [M, V]
    length_log_probs: Tensor | None  # [B, max_target + 1], where the length is predicted
    alignment: Alignment | None = None  # with CTC, in place of `places`


class CMLMModel(BaseFairseqModel):
    """One network, with the same parameter names, for CMLM, left-to-right and MASS training."""

    frozen = False

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        # From the common flags: a size whose default is True would get a flag that turns it off.
        gen_parser_from_dataclass(parser, ModelFlags(), delete_default=True)

    @classmethod
    def build_model(cls, cfg: ModelConfig, task: Any) -> "CMLMModel":
        if not hasattr(task, "dictionary_paths"):
            raise UsageError(f"a {cfg._name} model needs --task {cfg.trained_by or 'cmlm'}.")
        return cls(cfg, task)

    def __init__(self, cfg: ModelConfig, task: Any) -> None:
        super().__init__()
        check_objective(cfg)
        dictionaries = {"encoder": task.source_dictionary, "decoder": task.target_dictionary}
        source, target = (stack_settings(cfg, *side) for side in dictionaries.items())
        fast = not cfg.paper_network
        if source.width != target.width and (fast or cfg.share_all_embeddings):
            raise UsageError("--decoder-embed-dim must equal --encoder-embed-dim.")
        if cfg.share_all_embeddings and task.source_dictionary != task.target_dictionary:
            raise UsageError(
                "--share-all-embeddings needs one dictionary for both languages. "
                "Binarise with cmlm prepare or --joined-dictionary, or drop the flag."
            )

        self.left_to_right: bool = cfg.left_to_right
        self.predicts_length = cfg.trained_by == "cmlm" and not cfg.left_to_right
        self.objective = Objective(
            stretch=cfg.ctc_stretch,
            glancing=cfg.glancing,
            correction=cfg.correction,
            eos=task.target_dictionary.eos(),
        )
        self.dictionary_paths = task.dictionary_paths()
        self.version_stamp = Stamp(
            {
                "encoder_dictionary": fingerprint(task.source_dictionary),
                "decoder_dictionary": fingerprint(task.target_dictionary),
                "encoder_lang": cfg.encoder_lang,
                "decoder_lang": cfg.decoder_lang,
                "encoder_attention_heads": source.heads,
                "decoder_attention_heads": target.heads,
                "activation_fn": cfg.activation_fn,
            }
        )
        length_head = LengthHead(
            source.width,
            max_source=source.max_positions,
            max_target=target.max_positions,
            offsets=fast,
        )
        self.encoder = Encoder(source, length_head)
        self.decoder = Decoder(
            target,
            source_width=source.width,
            length_cues=fast,
            embed_tokens=self.encoder.embed_tokens if cfg.share_all_embeddings else None,
            tie_output=cfg.share_all_embeddings or cfg.share_decoder_input_output_embed,
        )
        # Distributed training waits for a gradient from every parameter that is not frozen.
        for length_only in (length_head.embed_offsets, self.decoder.length_cues):
            if length_only is not None:
                length_only.requires_grad_(self.predicts_length)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        positions: Tensor | None = None,
        source_languages: Tensor | None = None,
        target_languages: Tensor | None = None,
        target: Tensor | None = None,
        everywhere: bool = False,
    ) -> Prediction:
        """Predict the masked target tokens, or all of them when left-to-right.

        `positions` places a MASS span, which must be padded on the right, in its sentence.
        CTC needs the `target`, padded on the right. In training, so do glancing and correction.
        `everywhere` predicts at all places, so that no shape depends on the masks.
        """
        pad, mask = self.decoder.settings.pad, self.decoder.settings.mask
        encoding = self.encoder(src_tokens, source_languages)
        length_log_probs = self.encoder.predict_lengths(encoding) if self.predicts_length else None
        tokens = pad_on_right(prev_output_tokens, pad)
        if self.objective.stretch:
            assert target is not None
            layout, logits, alignment = self.objective.predict_slots(
                self.decoder, encoding, tokens, target
            )
            return Prediction(None, layout.real, logits, length_log_probs, alignment)
        lengths = tokens.ne(pad).sum(dim=1)
        if self.predicts_length:
            frame = self.decoder.sentence_frame(encoding, lengths.unsqueeze(1), tokens.size(1))
        else:
            frame = self.open_frame(lengths, tokens.size(1), positions, target_languages)
        source = self.decoder.read(encoding)
        plain = Exercise(tokens, tokens.ne(pad) if self.left_to_right else tokens.eq(mask))
        exercise = self.objective.exercise(self.decoder, frame, source, plain, target)
        counted = exercise.counted.flatten()
        wanted = (
            torch.arange(len(counted), device=tokens.device)
            if everywhere
            else counted.nonzero().squeeze(1)
        )
        states = self.decoder(exercise.inputs, frame, source, wanted=wanted)
        return Prediction(wanted, counted[wanted], self.decoder.logits(states), length_log_probs)

    def open_frame(
        self, lengths: Tensor, width: int, positions: Tensor | None, languages: Tensor | None
    ) -> Frame:
        return self.decoder.frame(
            lengths, width, causal=self.left_to_right, positions=positions, languages=languages
        )

    def max_positions(self) -> tuple[int, int]:
        return self.encoder.settings.max_positions, self.decoder.settings.max_positions

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, **options: Any
    ) -> Any:
        if not strict and not any(key.startswith(PREFIX) for key in state_dict):
            # fairseq's moving average loads its update this way.
            return super().load_state_dict(state_dict, strict, **options)
        check_format(state_dict)
        own = self.state_dict()
        for side, path in self.dictionary_paths.items():
            if stamped(state_dict, f"{side}_dictionary") != stamped(own, f"{side}_dictionary"):
                raise UsageError(
                    f"{path} is not the dictionary that the checkpoint was trained with. Binarise "
                    "with that one: cmlm prepare --sentencepiece-model, or fairseq-preprocess "
                    "--srcdict and --tgtdict."
                )
        return super().load_state_dict(fit_weights(state_dict, own), strict, **options)

    def prepare_for_inference_(self, cfg: Any) -> None:
        # fairseq's commands accept these and then do nothing with them.
        unapplied = {
            "--bf16": cfg.common.bf16,
            "--amp": cfg.common.amp,
            "--quantization-config-path": cfg.common.quantization_config_path,
        }
        for name, given in unapplied.items():
            if given:
                raise UsageError(f"{name} has no effect on decoding. Drop it.")
        super().prepare_for_inference_(cfg)
        self.freeze(getattr(cfg.task, "decode_precision", "fp32"))

    def freeze(self, precision: str) -> None:
        """Make a model that is on its device fast at decoding. It can no longer be trained."""
        if not self.frozen:
            decoder = self.decoder
            set_precision(self, decoder.output_table, decoder.settings.vocab_size, precision)
            self.frozen = True
